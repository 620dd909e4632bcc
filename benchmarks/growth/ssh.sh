#!/bin/sh
# Stands in for ssh. The benchmark answers with the command that has the same effect on this computer.
eval "$(printf '%s\0' "$@" | socat -t 60 - "UNIX-CONNECT:$STAND_IN_SOCKET")"
