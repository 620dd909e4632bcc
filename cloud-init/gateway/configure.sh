#!/bin/bash
# Brings the gateway to the stack's settings. Runs as root.
# Nothing is installed until all of it has been checked, so a fault leaves the old policy in force.
set -euo pipefail
umask 022
cd "$(dirname "$0")"
trap 'rm -rf "$PWD"' EXIT

live=/etc/agentvm/gateway

check() {
    touch open.map
    (cd policy && RUNTIME_DIRECTORY=$OLDPWD CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt haproxy -c -f haproxy.cfg)
    dnsmasq --test --conf-file=policy/dnsmasq.conf
    nft --check --file policy/filter.nft
}

check
bash machine.sh

mkdir -p $live
rsync --recursive --checksum --delete --delay-updates --exclude key.map policy/ $live/
install -m 0640 -g haproxy policy/key.map $live/key.map

if ! cmp --silent journald.conf /etc/systemd/journald.conf.d/agentvm.conf; then
    install -D -m 0644 journald.conf /etc/systemd/journald.conf.d/agentvm.conf
    systemctl restart systemd-journald
fi

if [[ -n $(rsync --recursive --checksum --itemize-changes units/ /etc/systemd/system/) ]]; then
    systemctl daemon-reload
    systemctl restart agentvm-filter.service
fi

systemctl enable --no-reload agentvm-{filter,resolver,proxy}.service
systemctl reload-or-restart agentvm-filter.service
systemctl restart agentvm-resolver.service
if systemctl --quiet is-active agentvm-proxy.service; then
    python3 -I -S $live/gatewayctl.py reload
else
    systemctl start agentvm-proxy.service
fi
sync
