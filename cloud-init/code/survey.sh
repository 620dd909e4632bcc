#!/bin/bash
# Reports the work in ~/work, or in the one repository named. Reads the ids of commits that the workstation holds.
# A record is five fields, each ended by NUL: kind, entry of ~/work, label, commit, number of commits not held.
#
# Every rollback waits for this, and under emulation each process is felt. So an empty guest starts none, and a
# repository that has nothing new starts three.
# shellcheck disable=SC2154 # snapshot.sh sets them.
set -euo pipefail
read -rN 999999999 held || true
whole=yes
(($# == 0)) || whole=

record() { printf '%s\0' "$1" "$name" "${2-}" "${3-}" "${4-0}"; }

count_unheld() {
    local exclusions
    # shellcheck disable=SC2086 # One a line.
    printf -v exclusions '^%s\n' $held
    [[ $held ]] || exclusions=
    count=$(git rev-list --count --ignore-missing "$@" --stdin <<<"$exclusions")
}

tip() {
    [[ $2 ]] || return 0
    count=0
    [[ $held == *"$2"* ]] || count_unheld "$2"
    record tip "$1" "$2" "$count"
}

# To its parent, a repository inside another is no more than a commit id.
inner_repositories() {
    local entry path own
    [[ $'\n'$(GIT_INDEX_FILE=$1 git ls-files --stage) == *$'\n160000 '* ]] || return 0
    while IFS= read -rd '' entry; do
        path=${entry#*$'\t'}
        [[ -e $path/.git ]] || continue
        [[ $(git -C "$path" rev-parse --path-format=absolute --git-common-dir) -ef $common ]] && continue
        own=$(
            cd "./$path"
            git status --porcelain --untracked-files=normal
            git stash list
            git rev-list -1 --ignore-missing HEAD --branches --not --remotes
        )
        [[ -z $own ]] || record left "work in the inner repository $path"
    done < <(GIT_INDEX_FILE=$1 git ls-files -z --stage | grep -z '^160000 ')
}

# DIRECTORY, its GIT-DIRECTORY, and the PREFIX of its labels.
work_tree() (
    cd "$1"
    index=$2/index
    # Headings come first. Whatever else it says, a warning too, calls for a closer look.
    state=$(git status --porcelain=v2 --branch --no-ahead-behind --no-renames -unormal --ignore-submodules=none 2>&1) ||
        { echo "$state" >&2 && exit 1; }
    if [[ $state =~ branch\.oid\ ([0-9a-f]+).#\ branch\.head\ \(detached\) ]]; then
        tip "$3detached" "${BASH_REMATCH[1]}"
    fi
    if [[ $'\n'$state == *$'\n'[!#]* ]]; then
        snapshot
        tip "$3uncommitted" "$uncommitted"
        tip "$3staged" "$staged"
        [[ -z $skipped ]] || record left "what git cannot add: $skipped"
        index=$scratch/index
    fi
    inner_repositories "$index"
)

repository() (
    cd "./$name"
    common=$PWD/.git
    if [[ -e .git/shallow ]]; then record repository true; else record repository false; fi
    if [[ -z $whole ]]; then
        git cat-file --batch-check <<<"$held" | while read -r id type _; do
            [[ $type != commit ]] || record has '' "$id"
        done
    elif [[ -f .git/agentvm-cloned ]]; then
        held+=$(<.git/agentvm-cloned) # What `agentvm repo add` cloned came from the forge, so none of it would be lost.
    fi

    # Asked for its type, git fails on an object that is missing, which would otherwise count as no work.
    refs=$(git for-each-ref --format='%(objecttype) %(objectname) %(refname)' refs/heads refs/stash refs/tags)
    while read -r _ id ref; do
        [[ $ref != refs/heads/* ]] || tip "${ref#refs/}" "$id"
    done <<<"$refs"
    if [[ $refs == *' refs/stash'* ]]; then
        git stash list --format='%H %gd' | while read -r id entry; do tip "stash/${entry//[^0-9]/}" "$id"; done
    fi
    work_tree . "$common" ''
    for linked in "$common"/worktrees/*; do
        directory=$(cd "$linked" && realpath -m "$(<gitdir)")
        [[ -e $directory ]] || continue
        work_tree "${directory%/.git}" "$linked" "worktrees/${linked##*/}/"
    done
    if [[ $refs == *' refs/tags/'* ]]; then
        count_unheld --tags --not --branches --remotes --not
        ((count == 0)) || record left 'commits that only a tag holds'
    fi
    ! has_files .git/lfs/objects || record left 'Git LFS objects'
)

has_files() { [[ -e $1 && $(find "$1" ! -type d -print -quit || echo unreadable) ]]; }

# Whether an entry of the home directory holds only what the stack's `home` put there, unchanged.
is_copied() (
    cd ~
    copied=.local/state/agentvm/copied
    [[ -f $copied && $(<"$copied") == *"  ./$1"* ]] || return 1
    sums=$(find "./$1" -type f -exec sha256sum {} + -o ! -type d -print) || return 1
    ! grep -qvxFf "$copied" <<<"$sums"
)

# A command starts in the home directory, so that is where a clone often lands.
(($#)) || for path in ~/[!.]*; do
    name=../${path##*/}
    [[ $name == ../work ]] || ! has_files "$path" || is_copied "${path##*/}" || record left 'outside ~/work'
done

[[ -e ~/work ]] || exit 0
cd ~/work
[[ -r . ]] || ls # A directory that cannot be read would pass for an empty one. This fails, and says why.
(($#)) || set -- *
for name; do
    if [[ -d $name/.git ]]; then
        repository
    elif [[ -f $name/.git && $(git -C "./$name" rev-parse --absolute-git-dir) == "$(pwd -P)"/*/.git/worktrees/* ]]; then
        continue # Reported with its repository.
    elif has_files "./$name"; then
        record stray
    fi
done
