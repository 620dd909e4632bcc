#!/bin/bash
# Gives dev a home directory, a commit author, the user's own files, and a Claude Code that asks nothing at first.
set -euo pipefail

# These files may have lines from the template's `setup` script too.
add_once() { [[ -f $1 && $(<"$1") == *"$2"* ]] || printf '\n%s\n' "$2" >>"$1"; }

install -D -m 0644 gitconfig /etc/agentvm/gitconfig
add_once /etc/gitconfig $'[include]\n\tpath = /etc/agentvm/gitconfig'

# A repository does not inherit the trust that ~/work has. This spares the question in those still to come.
add_once /etc/environment CLAUDE_CODE_SANDBOXED=1

# /home is root's, so dev cannot have put a link here. All below it is written as dev.
[[ -d /home/dev ]] || install -d -o dev -g dev -m 0700 /home/dev
program=$(<settle.py)
adapter=$(<adapt_git.py)
copies=$(<copies.json)
cd /
as_dev=(setpriv --reuid dev --regid dev --init-groups --reset-env python3 -I -S -c)
# Python is slow to start in an emulated guest, so the adapter runs only where it has work.
if [[ $copies == *'".gitconfig"'* || $copies == *'".config/git/config"'* ]]; then
    copies=$(printf %s "$copies" | "${as_dev[@]}" "$adapter")
fi
# Each job's home gets the same files, whatever dev has made of its own copies.
printf %s "$copies" | install -D -m 0600 /dev/stdin /etc/agentvm/home/copies.json
printf '%s\n' "$program" | install -m 0600 /dev/stdin /etc/agentvm/home/settle.py
printf %s "$copies" | "${as_dev[@]}" "$program"
