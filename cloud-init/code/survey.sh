#!/bin/bash
# Reports the work in ~/work, or in the one repository named. Reads the ids of commits that the workstation holds.
# A record is five fields, each ended by NUL: kind, entry of ~/work, label, commit, number of commits not held.
# shellcheck disable=SC2154 # snapshot.sh sets them.
set -euo pipefail
held=$(cat)
whole=yes
(($# == 0)) || whole=

record() { printf '%s\0' "$1" "$name" "${2-}" "${3-}" "${4-0}"; }

as_exclusions() { awk '$2 == "commit" { print "^" $1 }'; }

count_unheld() { git rev-list --count "$@" --stdin <"$scratch/held"; }

tip() {
    [[ $2 ]] || return 0
    local count
    count=$(count_unheld "$2")
    record tip "$1" "$2" "$count"
}

# To its parent, a repository inside another is no more than a commit id.
inner_repositories() {
    local entry path own
    GIT_INDEX_FILE=$scratch/index git ls-files -z --stage >"$scratch/entries"
    while IFS= read -rd '' entry; do
        path=${entry#*$'\t'}
        [[ -e $path/.git ]] || continue
        [[ $(git -C "$path" rev-parse --path-format=absolute --git-common-dir) -ef $common ]] && continue
        own=$(
            cd "./$path"
            git status --porcelain --untracked-files=normal
            git stash list
            git rev-list -1 HEAD --branches --not --remotes
        )
        [[ -z $own ]] || record left "work in the inner repository $path"
    done < <(grep -z '^160000 ' "$scratch/entries")
}

work_tree() (
    cd "$1"
    git symbolic-ref --quiet HEAD >/dev/null || tip "$2detached" "$(commit_of HEAD)"
    snapshot
    tip "$2uncommitted" "$uncommitted"
    tip "$2staged" "$staged"
    inner_repositories
)

repository() (
    cd "./$name"
    common=$PWD/.git
    record repository "$(git rev-parse --is-shallow-repository)"
    git cat-file --batch-check <<<"$held" | as_exclusions >"$scratch/held"
    while read -r id; do record has '' "${id#^}"; done <"$scratch/held"
    # What `agentvm repo add` cloned came from the forge, so none of it would be lost.
    if [[ $whole && -f .git/agentvm-cloned ]]; then
        git cat-file --batch-check <.git/agentvm-cloned | as_exclusions >>"$scratch/held"
    fi

    git for-each-ref --format='%(objectname) %(refname)' refs/heads | while read -r id ref; do
        tip "${ref#refs/}" "$id"
    done
    git stash list --format='%H %gd' | while read -r id entry; do tip "stash/${entry//[^0-9]/}" "$id"; done
    work_tree . ''
    for linked in .git/worktrees/*; do
        directory=$(cd "$linked" && realpath -m "$(<gitdir)")
        [[ -e $directory ]] || continue
        work_tree "${directory%/.git}" "worktrees/${linked##*/}/"
    done
    tagged=$(count_unheld --tags --not --branches --remotes --not)
    ((tagged == 0)) || record left 'commits that only a tag holds'
    [[ ! -d .git/lfs/objects || -z $(find .git/lfs/objects -type f -print -quit) ]] || record left 'Git LFS objects'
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
ls >/dev/null # A directory that cannot be read would pass for an empty one.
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
