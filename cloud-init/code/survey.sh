#!/bin/bash
# Reports what a pull would bring from each repository in ~/work, or from the one named. inventory/ finds the rest.
# Reads the ids of commits that the workstation holds.
# A record is five fields, each ended by NUL: kind, entry of ~/work, label, commit, number of commits not held.
# shellcheck disable=SC2154 # snapshot.sh sets them.
set -euo pipefail
read -rN 999999999 held || true
whole=yes
(($# == 0)) || whole=

record() { printf '%s\0' "$1" "$name" "${2-}" "${3-}" "${4-0}"; }

tip() {
    local count=0 exclusions=
    [[ $2 ]] || return 0
    # shellcheck disable=SC2086 # One a line.
    [[ -z $held ]] || printf -v exclusions '^%s\n' $held
    [[ $held == *"$2"* ]] || count=$(git rev-list --count --ignore-missing "$2" --stdin <<<"$exclusions")
    record tip "$1" "$2" "$count"
}

# DIRECTORY, and the PREFIX of its labels.
work_tree() (
    cd "$1"
    # Headings come first. Whatever else it says, a warning too, calls for a closer look.
    state=$(git status --porcelain=v2 --branch --no-ahead-behind --no-renames -unormal --ignore-submodules=none 2>&1) ||
        { echo "$state" >&2 && exit 1; }
    if [[ $state =~ branch\.oid\ ([0-9a-f]+).#\ branch\.head\ \(detached\) ]]; then
        tip "$2detached" "${BASH_REMATCH[1]}"
    fi
    if [[ $'\n'$state == *$'\n'[!#]* ]]; then
        snapshot
        tip "$2uncommitted" "$uncommitted"
        tip "$2staged" "$staged"
    fi
)

repository() (
    set -e
    cd "./$name"
    if [[ -e .git/shallow ]]; then record repository true; else record repository false; fi
    if [[ -z $whole ]]; then
        git cat-file --batch-check <<<"$held" | while read -r id type _; do
            [[ $type != commit ]] || record has '' "$id"
        done
    elif [[ -f .git/agentvm-cloned ]]; then
        held+=$(<.git/agentvm-cloned) # What `agentvm repo add` cloned came from the forge, so none of it would be lost.
    fi

    # Asked for its type, git fails on an object that is missing.
    refs=$(git for-each-ref --format='%(objecttype) %(objectname) %(refname)' refs/heads refs/stash)
    while read -r _ id ref; do
        [[ $ref != refs/heads/* ]] || tip "${ref#refs/}" "$id"
    done <<<"$refs"
    if [[ $refs == *' refs/stash'* ]]; then
        git stash list --format='%H %gd' | while read -r id entry; do tip "stash/${entry//[^0-9]/}" "$id"; done
    fi
    work_tree . ''
    for linked in "$PWD"/.git/worktrees/*; do
        directory=$(cd "$linked" && realpath -m "$(<gitdir)")
        [[ ! -e $directory ]] || work_tree "${directory%/.git}" "worktrees/${linked##*/}/"
    done
)

cd ~/work 2>/dev/null || exit 0
(($#)) || set -- *
# One repository on which git fails hides no other, and the inventory then counts its files.
[[ -z $whole ]] || set +e
for name; do
    [[ ! -d $name/.git ]] || repository
done
exit 0
