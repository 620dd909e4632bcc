"""Whether this workstation can be the host."""

import os
import shutil
from pathlib import Path

from agentvm import process
from agentvm.finding import Finding
from agentvm.hosts.local import base_image, qemu, shares
from agentvm.hosts.local.netns import PERMITTED_UNSHARE, unshare
from agentvm.spec import Stack
from agentvm.spec.values import format_size
from agentvm.text import tail

PACKAGES = {
    qemu.PROGRAM: "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "nft": "nftables",
    "ip": "iproute2",
    "sysctl": "procps",
    "socat": "socat",
    "slirp4netns": "slirp4netns",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
}
if shutil.which("apt-get"):  # Elsewhere the stock cloud image is downloaded instead.
    PACKAGES |= {
        "mmdebstrap": "mmdebstrap",
        "mke2fs": "e2fsprogs",
        "newuidmap": "uidmap",
        str(base_image.KEYRING): "debian-archive-keyring",
    }

_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

_ROOM_FOR_IMAGES_MIB = 8 * 1024


def diagnose(stack: Stack, directory: Path) -> list[Finding]:
    sharing = [_sharing()] if any(guest.mounts for guest in stack.guests.values()) else []
    return [_namespaces(), _taps(), _acceleration(), _base(), _memory(stack), _disk(directory), *sharing]


class LocalNeeds:
    def packages(self) -> dict[str, str]:
        return PACKAGES

    def changes(self) -> dict[str, list[str]]:
        restricted = _APPARMOR_RESTRICTION.exists() and _APPARMOR_RESTRICTION.read_text().strip() == "1"
        if not restricted or not os.getuid() or PERMITTED_UNSHARE.exists():
            return {}
        what = f"Installing {PERMITTED_UNSHARE}, a copy of `unshare` that AppArmor lets your group use for namespaces."
        script = Path(__file__).with_name("permit-namespaces.sh")
        return {what: ["sh", str(script), str(PERMITTED_UNSHARE), str(os.getgid())]}


def _namespaces() -> Finding:
    result = process.run([*unshare("--net"), "ip", "link", "set", "lo", "up"], check=False)
    if not result.returncode:
        return Finding("namespaces", "ok", "you can make a user and network namespace")
    fix = "on Ubuntu `agentvm up` installs the AppArmor profile for it; else raise user.max_user_namespaces"
    return Finding("namespaces", "problem", tail(result.stderr), fix)


def _taps() -> Finding:
    if os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return Finding("taps", "ok", "you can open /dev/net/tun")
    return Finding("taps", "problem", "you cannot open /dev/net/tun", "sudo chmod 0666 /dev/net/tun")


def _acceleration() -> Finding:
    if not (obstacle := qemu.kvm_obstacle()):
        return Finding("acceleration", "ok", "KVM")
    fix = "turn virtualisation on in the firmware, join the group kvm, and log in again"
    return Finding("acceleration", "warning", f"software emulation, which is slow: {obstacle}", fix)


def _base() -> Finding:
    if not (obstacle := base_image.build_obstacle()):
        return Finding("base image", "ok", "Debian is built here, with mmdebstrap")
    fix = "install mmdebstrap and uidmap, and have a range in /etc/subuid and /etc/subgid"
    return Finding(
        "base image", "warning", f"a cloud image is downloaded, so the bake needs an uplink: {obstacle}", fix
    )


def _sharing() -> Finding:
    if program := shares.find_program():
        return Finding("shared folders", "ok", program)
    return Finding("shared folders", "problem", "virtiofsd is not installed", "install the package `virtiofsd`")


def _memory(stack: Stack) -> Finding:
    wanted = sum(guest.memory for guest in stack.guests.values())
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    detail = f"the guests may take {format_size(wanted)} of {total / 1024:.0f}GiB"
    if wanted < total:
        return Finding("memory", "ok", detail)
    return Finding("memory", "warning", detail, "give the guests less `memory`")


def _disk(directory: Path) -> Finding:
    free = shutil.disk_usage(directory).free >> 20
    detail = f"{free // 1024}GiB are free"
    if free >= _ROOM_FOR_IMAGES_MIB:
        return Finding("disk", "ok", detail)
    return Finding("disk", "warning", f"{detail}, and a bake may need more", "make room, or run `agentvm prune`")
