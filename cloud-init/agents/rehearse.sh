#!/bin/bash
# Runs an agent's rehearsal, given as text. Usage: rehearse.sh STAGE REHEARSAL [SERVER...]
set -euo pipefail
program=$(mktemp -d)
trap 'rm -rf "$program"' EXIT
printf %s "$1" >"$program/stage.py"
printf %s "$2" >"$program/__main__.py"
python3 -I "$program" "${@:3}"
