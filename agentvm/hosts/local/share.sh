#!/bin/sh
# Serves one directory, as /mnt. Runs as root of new user and mount namespaces, in the VM's directory.
# Usage: share.sh DIRECTORY ro|rw VIRTIOFSD...
set -eu
mount --bind -- "$1" /mnt
[ "$2" = rw ] || mount -o remount,bind,ro /mnt
shift 2
# One namespace further in, the user is uid 1000, as dev is, and read-only can no longer be undone.
exec unshare --user --mount --map-user=1000 --map-group=1000 --keep-caps "$@"
