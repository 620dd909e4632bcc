#!/bin/sh
# Stands in for macOS's `security`. The keychain is one file, with the words that it was last given.
keychain=$HOME/keychain
case $1 in
    add-trusted-cert) [ ! -e "$HOME/cancelled" ] && echo "$*" >"$keychain" ;;
    verify-cert)
        # The sixth and seventh words name the host.
        grep -qsF -- "$6 $7 " "$keychain" && exit
        echo "Cert Verify Result: CSSMERR_TP_NOT_TRUSTED" >&2
        exit 1
        ;;
    find-certificate) cat "$HOME/listing" ;;
    *) exit 2 ;;
esac
