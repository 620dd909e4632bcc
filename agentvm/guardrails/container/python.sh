#!/bin/sh
# Runs the workstation's Python in a container, with the workstation's libraries. python.py mounts them.
root=/run/agentvm-python
exec $root/libraries/loader --library-path $root/libraries $root/bin/python3 -I -S "$@"
