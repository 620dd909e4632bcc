#!/bin/bash
# A run's own checkout in ~/work.
# shellcheck disable=SC2154 # snapshot.sh sets it.
set -euo pipefail
order=$1
shift
mkdir -p ~/work
cd ~/work

# Prints the commits that a pull would bring.
tips() {
    local line
    git for-each-ref --format='%(objectname)' refs/heads
    git stash list --format=%H
    git worktree list --porcelain -z | while IFS= read -rd '' line; do
        [[ $line == 'worktree '* && -e ${line#* }/.git ]] || continue
        (
            cd "${line#* }"
            commit_of HEAD
            snapshot
            echo "$uncommitted $staged"
        )
    done
}

prepared() {
    local found id store tree list=''
    cd "./$1"
    found=$(
        tips
        submodule_stores "$PWD/.git" | while IFS= read -rd '' store; do
            tree=$(submodule_tree "$store")
            [[ -z $tree ]] || (cd "$tree" && tips && commit_of HEAD && snapshot && echo "$uncommitted $staged")
        done | tr ' ' '\n' | sort -u
    )
    for id in $found; do list+=",\"$id\""; done
    # The time comes from the clock that stamps files, which lags behind `date`.
    need_scratch
    printf '{"type":"prepared","tips":[%s],"time":"%s"}\n' "${list#,}" "$(stat --format=%.9Z "$scratch")"
    snapshot
    [[ -z $2 ]] || unsaved_changes >.git/agentvm-not-agents
    result_commit >.git/agentvm-before
    rm -rf ~/.cache/agentvm-artifacts
}

# Prints the size, ctime and path of each file that the arguments, which are find's, select.
listing() { find . \( -name .git -o -name node_modules -o -samefile ~/work \) -prune -o ! -type d "$@" -printf '%s %C@ %P\0'; }

case $order in
clone) # NEW URL BRANCH: prints the commit.
    # The LFS server may not be on the guest's list. What does come from it is not the guest's work.
    GIT_TERMINAL_PROMPT=0 git clone --quiet --config lfs.skipDownloadErrors=true ${3:+--branch "$3"} -- "$2" "$1" >&2
    find "./$1/.git" -path '*/.git/lfs/objects/*' -type f -printf '%f\n' >"$1/.git/agentvm-cloned-lfs"
    git -C "$1" for-each-ref --format='%(objectname) %(refname)' refs/tags >"$1/.git/agentvm-sent"
    git -C "$1" rev-parse --quiet --verify HEAD || true
    ;;
receive-files) # NAME: unpacks a repository's `files`, and fails unless git can be made to ignore them.
    cd "./$1"
    mkdir -p .git/info
    tar --extract --verbose --quoting-style=literal --no-same-owner | while IFS= read -r path; do
        sed 's,[][\\*? ],\\&,g; s,^,/,' <<<"$path" >>.git/info/exclude
        if ! printf './%s\0' "$path" | git check-ignore -z --stdin >/dev/null; then
            echo "git would not ignore $path, which is among \`files\`: it is tracked, or a .gitignore has a ! for it" >&2
            exit 1
        fi
        printf '%s\0' "$path"
    done | mark_saved
    ;;
prepared) # NAME IS_OWNERS_CODE: prints an event, by which what was there before the agent is not taken for its work.
    # Reads the time at which the job began.
    read -r began || true
    # A damaged repository does not keep the agent from starting, as it may have been asked to repair it.
    prepared "$1" "$2" &
    wait $! || true
    # The set-up would make its files again, so the inventory passes over them while they are unchanged.
    (cd "./$1" && listing -newerct "@$began" >>.git/agentvm-set-up) || true
    (cd ~ && listing -newerct "@$began" >>.local/state/agentvm/set-up) || true
    ;;
holds) # NAME COMMIT [SESSION PLACE...]: prints `yes` if a run can go on here. A rollback may have undone some of it.
    [[ -d $1/.git ]] || exit 0
    [[ -z $2 ]] || git -C "./$1" cat-file -e "$2" 2>/dev/null || [[ $(cd "./$1" && snapshot && echo "$uncommitted") == "$2" ]] || exit 0
    (($# == 2)) || [[ $(cd ~ && find "${@:4}" -type f -path "*/$3*" -print -quit 2>/dev/null) ]] || exit 0
    echo yes
    ;;
pack-session) # SESSION PLACE...: prints a tar archive of the conversation in these places of the home, or nothing.
    cd ~
    need_scratch
    find "${@:2}" -type f -path "*/$1*" -print0 >"$scratch/files" 2>/dev/null || true
    [[ -s $scratch/files ]] || exit 0
    mkdir -p "${@:2}" # Each place is unpacked by its name, and tar fails on a name that an archive lacks.
    tar --create --no-recursion "${@:2}" --null --files-from "$scratch/files"
    ;;
esac
