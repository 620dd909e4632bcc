#!/bin/sh
# A stub of macOS's `security`. Its keychain is one file, which holds the arguments of the last `add-trusted-cert`.
keychain=$HOME/keychain
case $1 in
    add-trusted-cert) [ ! -e "$HOME/cancelled" ] && echo "$*" >"$keychain" ;;
    verify-cert)
        # The sixth and seventh arguments name the host.
        grep -qsF -- "$6 $7 " "$keychain" && exit
        echo "Cert Verify Result: CSSMERR_TP_NOT_TRUSTED" >&2
        exit 1
        ;;
    find-certificate) cat "$HOME/listing" ;;
    *) exit 2 ;;
esac
