#!/bin/bash
# Shared functions, put in front of each other script in this directory. They run as dev, and are sent with every call.
set -euo pipefail
shopt -s inherit_errexit nullglob dotglob

# git's settings are in variables, since a function around git would cost a process at each call.
export GIT_OPTIONAL_LOCKS=0 GIT_NO_REPLACE_OBJECTS=1 GIT_CONFIG_COUNT=3 \
    GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=/dev/null \
    GIT_CONFIG_KEY_1=core.fsmonitor GIT_CONFIG_VALUE_1=false \
    GIT_CONFIG_KEY_2=core.splitIndex GIT_CONFIG_VALUE_2=false

# Sets `scratch` to a directory that lasts as long as this shell, or this subshell.
scratch=
need_scratch() {
    [[ -z $scratch ]] || return 0
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# Prints nothing where there is no such commit.
commit_of() { git rev-parse --quiet --verify "$1^{commit}" || true; }

# Fills `sent` with "ID REF" for each tag and base branch that came from the workstation or with a run's clone.
declare -A sent
# shellcheck disable=SC2034
read_sent_refs() {
    local line
    sent=()
    [[ ! -f $1/agentvm-sent ]] || while read -r line; do sent[${line:-none}]=yes; done <"$1/agentvm-sent"
}

# Prints the git directory of each submodule below this git directory, at any depth, ended by NUL.
submodule_stores() {
    local directory
    for directory in "$1/${2-modules/}"*; do
        [[ -d $directory && ! -L $directory ]] || continue
        if [[ -f $directory/HEAD && -d $directory/objects ]]; then
            printf '%s\0' "$directory"
            submodule_stores "$directory"
        else
            submodule_stores "$directory" '' # A submodule's name can have slashes.
        fi
    done
}

# Prints the work tree of the submodule with this git directory, or nothing if it is not checked out.
submodule_tree() (
    cd "$1"
    store=$(pwd -P)
    tree=$(git config --file config core.worktree) && cd "$tree" 2>/dev/null || exit 0
    [[ ! -e .git || $(git rev-parse --absolute-git-dir) != "$store" ]] || pwd
)

# Sets `unnormalized` to the files that are exactly as git checked them out, but that it takes for modified because
# they were committed with line ends that their attributes forbid. Their index entries go to $scratch/entries.
find_unnormalized() {
    local entry file mode id stage pattern=$'^i/(crlf|mixed) [^\t]*attr/text[^\t]*\t(.*)$'
    unnormalized=()
    : >"$scratch/entries"
    git ls-files -z --modified --eol >"$scratch/modified"
    while IFS= read -rd '' entry; do
        [[ $entry =~ $pattern ]] || continue
        file=${BASH_REMATCH[2]}
        read -r mode id stage _ <<<"$(git --literal-pathspecs ls-files --stage -- "$file")"
        [[ $stage == 0 && -f $file && ! -L $file ]] || continue
        [[ (-x $file && $mode == 100755) || (! -x $file && $mode == 100644) ]] || continue
        git cat-file --filters --path="$file" "$id" | cmp -s - "./$file" || continue
        unnormalized+=("$file")
        printf '%s %s\t%s\0' "$mode" "$id" "$file" >>"$scratch/entries"
    done <"$scratch/modified"
}

# Commits a tree on top of HEAD. The workstation uses the same author and date, so the same work has the same id on both sides.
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
# What git cannot take is left out: an unreadable file, or a repository with no commit.
# shellcheck disable=SC2034
snapshot() {
    local index committed indexed present said status=0
    need_scratch
    index=$(git rev-parse --git-path index)
    committed=$(git rev-parse --quiet --verify 'HEAD^{tree}' || git mktree </dev/null)
    [[ ! -e $index ]] || cp -p "$index" "$scratch/index"
    local -x GIT_INDEX_FILE=$scratch/index
    indexed=$(git write-tree 2>/dev/null) || indexed=$committed # An index with conflicts has no tree.
    find_unnormalized
    said=$(git -c advice.addEmbeddedRepo=false add --all --ignore-errors 2>&1) || status=$?
    ((status <= 1)) || { echo "$said" >&2 && return "$status"; }
    [[ ! -s $scratch/entries ]] || git update-index -z --index-info <"$scratch/entries"
    present=$(git write-tree)
    uncommitted='' staged=''
    [[ $present == "$committed" ]] || uncommitted=$(as_commit "$present")
    [[ $indexed == "$committed" || $indexed == "$present" ]] || staged=$(as_commit "$indexed")
}

# Prints the changes that the last `snapshot` found uncommitted.
unsaved_changes() { [[ -z $uncommitted ]] || git diff-tree -r --root --no-commit-id "$uncommitted"; }

# Prints a run's result, after a `snapshot`. Uncommitted changes are part of it, unless they were there before the agent.
result_commit() {
    if [[ $uncommitted ]] && ! unsaved_changes | cmp -s - .git/agentvm-not-agents; then
        echo "$uncommitted"
    else
        commit_of HEAD
    fi
}

# Reads paths in a run's checkout, each ended by NUL. The inventory passes over those files while they are unchanged.
mark_saved() {
    sed -z 's,^,./,' | xargs -0r sh -c 'find "$@" -maxdepth 0 -printf "%s %C@ %p\0"' find |
        sed -z 's, \./, ,' >>.git/agentvm-set-up
}
