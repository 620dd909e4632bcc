#!/bin/bash
# Wraps nft, and the setpriv that starts QEMU. Rules change and machines start only through these two, so each call logs
# the taps that have a QEMU or are about to, and the rules in force.
# shellcheck source=/dev/null # Each test writes its own settings.
. "$(dirname "$0")/settings"
PATH=${real_path:?}

log_rules() {
    local draft
    draft=$(mktemp "${firewall_logs:?}/XXXXXXXX")
    {
        { ip -oneline link | grep LOWER_UP; echo "$*"; } | grep -o 'tap[0-9a-f]\{8\}' | sort -u | xargs
        nft list ruleset
    } >"$draft" && mv "$draft" "$draft.txt"
}

case "${0##*/} $*" in
    "nft --file -") nft "$@" && log_rules ;;
    setpriv*qemu-system*) log_rules "$@" && exec setpriv "$@" ;;
    *) exec "${0##*/}" "$@" ;;
esac
