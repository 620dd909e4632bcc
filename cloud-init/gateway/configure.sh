#!/bin/bash
# Brings the gateway to the stack's settings. Runs as root.
# Nothing is installed until all of it has been checked, so a fault leaves the old policy in force.
set -euo pipefail
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

live=/etc/agentvm/gateway
resolver_is_stale=/run/agentvm-resolver.stale

check() {
    touch open.map
    (cd policy && RUNTIME_DIRECTORY=$OLDPWD CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt haproxy -c -f haproxy.cfg)
    dnsmasq --test --conf-file=policy/dnsmasq.conf
    nft --check --file policy/filter.nft
}

# `allow` and `workstation` send the policy alone.
[[ -e policy/key.map ]] || cp $live/key.map policy/
check
[[ ! -e machine.sh ]] || bash machine.sh

# A restart fails the lookups that are under way, so the resolver is left alone if it has these settings.
cmp --silent policy/dnsmasq.conf $live/dnsmasq.conf || touch $resolver_is_stale

mkdir -p $live
rsync --recursive --checksum --delete --delay-updates --exclude key.map policy/ $live/
install -m 0640 -g haproxy policy/key.map $live/key.map

# systemd reads a new unit by itself, and reloading it is slow.
if [[ $(rsync --recursive --checksum --itemize-changes units/ /etc/systemd/system/) == *'>fc'* ]]; then
    systemctl daemon-reload
    systemctl restart agentvm-filter.service
fi

systemctl enable --quiet --no-reload agentvm-{filter,resolver,proxy}.service
systemctl reload-or-restart agentvm-filter.service
if [[ -e $resolver_is_stale ]]; then
    systemctl restart agentvm-resolver.service
    rm $resolver_is_stale
else
    systemctl start agentvm-resolver.service
fi
if systemctl --quiet is-active agentvm-proxy.service; then
    python3 -I -S $live/gatewayctl.py reload
else
    systemctl start agentvm-proxy.service
fi
sync
