#!/bin/sh
# The first program in a jail or a container. It tells agentvm, on descriptor 3, that the mounts are in place, and runs
# its arguments once agentvm answers that the network is too. If agentvm has gone, it runs nothing.
echo >&3 && read -r _ <&3 && exec "$@" 3<&-
