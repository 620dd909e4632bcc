#!/bin/sh
# Serves one directory. Runs as root of new user and mount namespaces, in the VM's directory.
# Usage: share.sh DIRECTORY ro|rw VIRTIOFSD...
set -eu
mkdir -p shared
mount --bind -- "$1" shared
[ "$2" = rw ] || mount -o remount,bind,ro shared
shift 2
# One namespace further in, the user is uid 1000, as dev is, and read-only can no longer be undone.
exec unshare --user --mount --map-user=1000 --map-group=1000 --keep-caps "$@"
