#!/bin/bash
# Unpacks an agent's npm package, in place of any other version, and puts its program on the PATH. Runs as root.
#
# Usage: unpack-agent.sh NAME PROGRAM ARCHIVE
set -euo pipefail
umask 022
name=$1 program=$2 archive=$3 directory=/usr/local/lib/agentvm-agents/$1

rm -rf "$directory"
mkdir -p "$directory"
tar --extract --file "$archive" --directory "$directory" --strip-components 1 --no-same-owner --no-same-permissions
chmod 0755 "$directory/$program"
ln --symbolic --force "$directory/$program" "/usr/local/bin/$name"
