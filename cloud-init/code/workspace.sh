#!/bin/bash
# A run's own checkout in ~/work.
# shellcheck disable=SC2154 # snapshot.sh sets it.
set -euo pipefail
order=$1
shift
mkdir -p ~/work
cd ~/work

case $order in
borrow) # NEW OLD: links an earlier run's objects, so that the history is sent and stored once.
    [[ -d $2/.git/objects/pack && ! -e $2/.git/shallow && ! -e $1 ]] || exit 0
    git init --quiet --object-format="$(git -C "$2" rev-parse --show-object-format)" --initial-branch=main "$1"
    cp --archive --link --no-target-directory "$2/.git/objects" "$1/.git/objects" || rm -rf -- "$1"
    ;;
clone) # NEW URL BRANCH: prints the commit.
    GIT_TERMINAL_PROMPT=0 git clone --quiet ${3:+--branch "$3"} -- "$2" "$1" >&2
    git -C "$1" rev-parse --quiet --verify HEAD || true
    ;;
prepared) # NAME: prints an event, by which what the set-up changed is not taken for the agent's work.
    cd "./$1"
    snapshot
    printf '{"type":"prepared","commit":"%s"}\n' "$uncommitted"
    ;;
remove) # NAME...
    # Go's module cache, for one, is read-only.
    rm -rf -- "$@" 2>/dev/null || { chmod -R u+w -- "$@" 2>/dev/null || true; rm -rf -- "$@"; }
    ;;
esac
