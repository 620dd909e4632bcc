#!/bin/sh
# Serves one directory, as /mnt. Runs as root of new user and mount namespaces, in the VM's directory.
# Usage: share.sh DIRECTORY ro|rw VIRTIOFSD...
set -eu
mount --bind -- "$1" /mnt
[ "$2" = rw ] || mount -o remount,bind,ro /mnt
shift 2
# In a nested namespace the user is uid 1000, as dev is in the guest, and cannot remount the directory as writable.
exec unshare --user --mount --map-user=1000 --map-group=1000 --keep-caps "$@"
