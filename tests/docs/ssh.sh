#!/bin/bash
# Goes in front of the `ssh` of tests/support/pve/project.py, which works in the project. Adds the gateway's log.
cd "$(dirname "$0")/.." || exit
echo "${*: -2}" >>ssh.log
[[ $* != *journalctl* ]] || exec echo 1798200000 agent https refused.example not-listed
exec bin/ssh "$@"
