#!/bin/sh
# Runs the command, which is runner.py's `report`, unless there is no job to report on. Sent with the call.
# Every rollback asks, and under emulation Python takes a second to start.
jobs=/run/agentvm-jobs

# In the order in which a job moves, so that none is missed. A pattern that matches nothing stays as it is.
for entry in "$jobs"/queued/* "$jobs"/running/*; do
    [ "${entry##*/}" = '*' ] || exec "$@"
done
echo '{"now": 0, "jobs": {}}'
