#!/bin/bash
# Takes a pack from the workstation, and checks it out unless that would touch the guest's own work.
# Prints `applied`, or the reason why not. An argument is empty where the workstation has no such thing.
# shellcheck disable=SC2154 # snapshot.sh sets them.
set -euo pipefail
name=$1 format=$2 branch=$3 head=$4 changes=$5 boundary=$6

hold() {
    echo "$1"
    exit
}

# Whether a commit is the guest's own, and would be left behind.
is_own() { [[ $1 && $(git rev-list -1 "$1" --not ${head:+"$head"} --glob=refs/agentvm/pushed || echo unsure) ]]; }

# History ends at the commits whose parents did not come.
mark_shallow() {
    local id parent
    [[ ! -e .git/shallow ]] || boundary+=" $(<.git/shallow)"
    for id in $boundary; do
        git cat-file -e "$id" 2>/dev/null || continue
        for parent in $(git cat-file commit "$id" | sed -n '1,/^$/s/^parent //p'); do
            git cat-file -e "$parent" 2>/dev/null || echo "$id"
        done
    done | sort -u >"$scratch/shallow"
    if [[ -s $scratch/shallow ]]; then mv "$scratch/shallow" .git/shallow; else rm -f .git/shallow; fi
}

# Only `checkout` can spare ignored files, and it starts from HEAD. So HEAD first becomes what the work tree holds.
check_out() {
    local present=${uncommitted:-$(commit_of HEAD)}
    cp .git/HEAD "$scratch/HEAD"
    if [[ $uncommitted ]]; then
        git update-ref --no-deref HEAD "$present"
        git reset --quiet
    fi
    git checkout --quiet --no-overwrite-ignore --no-recurse-submodules --detach "$1" && return
    cp "$scratch/HEAD" .git/HEAD
    git reset --quiet
    hold ignored
}

need_scratch
mkdir -p ~/work/"$name"
cd ~/work/"$name"
if [[ ! -d .git ]]; then
    [[ -z $(ls -A) ]] || hold occupied
    git init --quiet --object-format="$format" --initial-branch="${branch:-main}"
fi
git index-pack --stdin >/dev/null
mark_shallow
[[ $head$changes ]] || hold applied

git update-ref -d refs/remotes/workstation/uncommitted
[[ -z $changes ]] || git update-ref refs/remotes/workstation/uncommitted "$changes"
if [[ $head ]]; then
    git update-ref --no-deref refs/remotes/workstation/HEAD "$head"
    git update-ref "refs/agentvm/pushed/$head" "$head"
fi

for operation in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD BISECT_LOG rebase-merge rebase-apply; do
    [[ ! -e .git/$operation ]] || hold busy
done
snapshot
[[ -z $staged ]] || hold dirty
if [[ $uncommitted != "$(commit_of refs/agentvm/applied)" ]] && is_own "$uncommitted"; then hold dirty; fi
if is_own "$(commit_of HEAD)" || is_own "$(commit_of "refs/heads/$branch")"; then hold ahead; fi
if [[ $branch && $(git branch --show-current) != "$branch" ]]; then
    [[ -z $(git branch --list --format='%(worktreepath)' "$branch") ]] || hold busy
    # Made now, as a name that clashes with another branch's must fail before the work tree changes.
    [[ -z $head ]] || git update-ref -m 'agentvm push' "refs/heads/$branch" "$head"
fi

check_out "${changes:-$head}"
if [[ $branch ]]; then
    [[ -z $head ]] || git update-ref -m 'agentvm push' "refs/heads/$branch" "$head"
    git symbolic-ref HEAD "refs/heads/$branch"
else
    git update-ref --no-deref HEAD "$head"
fi
git reset --quiet
git update-ref refs/agentvm/applied "${changes:-$head}"
echo applied
