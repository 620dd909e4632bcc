#!/bin/sh
# Runs the command, which is runner.py's `report`, on every job that has not been forgotten. Sent with the call.
# It names them, since an older runner reports unasked only on those that have not ended.
results=/var/lib/agentvm-jobs words=$#

for entry in "$results"/*; do
    [ ! -e "$entry" ] || set -- "$@" "${entry##*/}"
done
[ $# = "$words" ] || exec "$@"
echo '{"now": 0, "jobs": {}}'
