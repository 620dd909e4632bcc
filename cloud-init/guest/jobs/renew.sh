#!/bin/sh
# Unpacks today's runner, unless the guest has it, and then runs the command. Sent with the call.
# Its first argument is the files' sums.
set -e
sums=$1
shift
cd /usr/local/libexec
if printf '%s' "$sums" | sha256sum --check --status 2>/dev/null; then
    exit
fi
tar --extract --touch --no-same-owner
sync --file-system .
exec "$@"
