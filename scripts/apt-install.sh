#!/bin/sh
# Installs those of the Debian packages that are missing, and says so first.
#
# Usage: apt-install.sh PACKAGE...
set -eu

command -v apt-get >/dev/null || exit 0

# apt fails when another apt is running, and two make targets may run at once.
exec 9<"$0"
flock 9

missing=
for package; do
    dpkg-query --status "$package" 2>/dev/null | grep -q '^Status: .* installed' || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing$missing. This needs root${sudo:+, so sudo may ask for your password}."
# A broken third-party source fails this, and does no harm.
$sudo apt-get update -qq 9<&- || true
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing 9<&-
