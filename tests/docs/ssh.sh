#!/bin/bash
# Wraps the fake `ssh` of tests/support/pve/project.py. It logs each call, and answers requests for the gateway's log.
cd "$(dirname "$0")/.." || exit
echo "${*: -2}" >>ssh.log
[[ $* != *journalctl* ]] || exec echo 1798200000 agent https refused.example not-listed
exec bin/ssh "$@"
