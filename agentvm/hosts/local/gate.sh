#!/bin/bash
# gate.sh FD COMMAND...: becomes COMMAND once a line comes on the descriptor. If the sender dies first, it never does.
gate=$1
shift
read -r -u "$gate" && exec "$@" {gate}<&-
