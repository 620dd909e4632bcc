#!/bin/bash
# What a run leaves in its checkout: the commit to test, and the artifacts. The arguments are an order and a checkout.
# shellcheck disable=SC2154 # snapshot.sh sets them.
set -euo pipefail
order=$1
cd ~/work/"$2"
shift 2
artifacts=~/.cache/agentvm-artifacts

# Prints this repository's git directory, and then those of its submodules, each ended by NUL.
stores() {
    printf '.git\0'
    submodule_stores .git
}

in_store() { git --git-dir="$store" --work-tree=. "$@"; }

case $order in
result) # Prints the commit, and whether this run made it.
    rm -rf "$artifacts" # Whatever the agent put there would pass for the tests' artifacts.
    snapshot
    commit=$(result_commit)
    if [[ -f .git/agentvm-before && $(<.git/agentvm-before) == "$commit" ]]; then echo "$commit old"; else echo "$commit new"; fi
    ;;
pack) # COMMIT: prints a tar archive of the objects that an untouched copy of the checkout needs for that commit.
    need_scratch
    : >"$scratch/lfs"
    stores | while IFS= read -rd '' store; do
        mkdir -p "$scratch/$store"
        tip=$1
        [[ $store == .git ]] || tip=HEAD
        {
            echo "$tip"
            in_store for-each-ref --format='^%(objectname)' refs/agentvm/pushed
        } | in_store pack-objects --quiet --revs --stdout >"$scratch/$store/new.pack"
        [[ ! -d $store/lfs/objects ]] || find "$store/lfs/objects" -type f -print0 >>"$scratch/lfs"
    done
    tar --create --null --files-from "$scratch/lfs" --directory "$scratch" .git
    ;;
switch) # COMMIT: reads that archive, takes only objects that match their hashes, and checks the commit out.
    need_scratch
    tar --extract --directory "$scratch"
    stores | while IFS= read -rd '' store; do
        [[ ! -f $scratch/$store/new.pack ]] || in_store index-pack --stdin <"$scratch/$store/new.pack" >/dev/null
        for file in "$scratch/$store"/lfs/objects/*/*/*; do
            read -r oid _ < <(sha256sum <"$file")
            install -D -m 0644 "$file" "$store/lfs/objects/${oid:0:2}/${oid:2:2}/$oid"
        done
    done
    git reset --quiet --hard "$1"
    git clean --quiet --force -d
    # git-submodule is a script, which takes a while to find that there is nothing to do.
    [[ ! -d .git/modules ]] || git submodule --quiet update --recursive --force --no-fetch
    ;;
gather) # DIRECTORY PATTERN...: copies the files that match. Prints `new` if any was written after the set-up.
    place=$artifacts/$1 news=''
    shift
    mkdir -p "$place"
    shopt -s globstar
    shopt -u dotglob
    need_scratch
    IFS=''
    for pattern; do
        for path in ./$pattern; do
            [[ $path != ./from-tests/* && -e $path ]] || continue
            find "$path" \( -name .git -o -path ./from-tests \) -prune -o -type f -print0
        done
    done | sort -zu >"$scratch/files"
    while read -rd '' path; do
        [[ ! $path -nt .git/agentvm-before ]] || news=new
    done <"$scratch/files"
    xargs -0r cp --parents --force --target-directory "$place" <"$scratch/files"
    echo "$news"
    ;;
saved) # Reads the paths of the artifacts that the workstation now has, each ended by NUL.
    mark_saved
    # The tests' artifacts have no other copy, and an interrupted collection asks for them again.
    find "$artifacts" -mindepth 1 -maxdepth 1 ! -name from-tests -exec rm -rf {} +
    ;;
esac
