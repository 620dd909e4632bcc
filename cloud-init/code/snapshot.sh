#!/bin/bash
# Goes ahead of each of its neighbours. They run as dev, and are sent with every call.
set -euo pipefail
shopt -s inherit_errexit nullglob dotglob
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export GIT_OPTIONAL_LOCKS=0
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.splitIndex=false "$@"; }

# Prints nothing where there is no such commit.
commit_of() { git rev-parse --quiet --verify "$1^{commit}" || true; }

# A tree as a commit on HEAD. The workstation signs it alike, so the same work has the same id on both sides.
as_commit() {
    local head time=0
    head=$(commit_of HEAD)
    [[ -z $head ]] || time=$(git rev-list -1 --no-commit-header --format=%ct "$head")
    GIT_AUTHOR_NAME=agentvm GIT_AUTHOR_EMAIL=agentvm@invalid GIT_AUTHOR_DATE="@$time +0000" \
        GIT_COMMITTER_NAME=agentvm GIT_COMMITTER_EMAIL=agentvm@invalid GIT_COMMITTER_DATE="@$time +0000" \
        git commit-tree --no-gpg-sign ${head:+-p "$head"} -m 'Uncommitted work' "$1"
}

# Sets `uncommitted` to a commit of the work tree, and `staged` to one of the index where that is a third version.
# Each is empty if there is nothing to keep. The index itself is only read.
# shellcheck disable=SC2034
snapshot() {
    local index committed indexed present
    index=$(git rev-parse --git-path index)
    committed=$(git rev-parse --quiet --verify 'HEAD^{tree}' || git mktree </dev/null)
    rm -f "$scratch/index"
    [[ ! -e $index ]] || cp -p "$index" "$scratch/index"
    local -x GIT_INDEX_FILE=$scratch/index
    indexed=$(git write-tree 2>/dev/null) || indexed=$committed # An index with conflicts has no tree.
    git -c advice.addEmbeddedRepo=false add --all
    present=$(git write-tree)
    uncommitted='' staged=''
    [[ $present == "$committed" ]] || uncommitted=$(as_commit "$present")
    [[ $indexed == "$committed" || $indexed == "$present" ]] || staged=$(as_commit "$indexed")
}
