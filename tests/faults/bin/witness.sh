#!/bin/bash
# The real nft, or the real setpriv that starts QEMU. Only through these do a stack's rules change or its machines
# start, so each time it writes down the taps that have a QEMU, or are about to, and the rules in force.
# shellcheck source=/dev/null
. "$(dirname "$0")/settings"
PATH=${real_path:?}

look() {
    local draft
    draft=$(mktemp "${sightings:?}/XXXXXXXX")
    {
        { ip -oneline link | grep LOWER_UP; echo "$*"; } | grep -o 'tap[0-9a-f]\{8\}' | sort -u | xargs
        nft list ruleset
    } >"$draft" && mv "$draft" "$draft.txt"
}

case "${0##*/} $*" in
    "nft --file -") nft "$@" && look ;;
    setpriv*qemu-system*) look "$@" && exec setpriv "$@" ;;
    *) exec "${0##*/}" "$@" ;;
esac
