"""The checks of `agentvm doctor` for the local host, and the packages that the host needs."""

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
if shutil.which("apt-get"):  # Only systems with apt build the base image. The others download a cloud image.
    PACKAGES |= {
        "mmdebstrap": "mmdebstrap",
        "mke2fs": "e2fsprogs",
        "newuidmap": "uidmap",
        str(base_image.KEYRING): "debian-archive-keyring",
    }

_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

_SPACE_FOR_IMAGES_MIB = 8 * 1024


def diagnose(stack: Stack, directory: Path) -> list[Finding]:
    findings = [_check_namespaces(), _check_taps(), _check_acceleration(), _check_base_image()]
    findings += [_check_memory(stack), _check_disk(directory)]
    if any(guest.mounts for guest in stack.guests.values()):
        findings.append(_check_shared_folders())
    return findings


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


def _check_namespaces() -> Finding:
    result = process.run([*unshare("--net"), "ip", "link", "set", "lo", "up"], check=False)
    if not result.returncode:
        return Finding("namespaces", "ok", "you can make a user and network namespace")
    fix = "on Ubuntu run `agentvm up`, which installs an AppArmor profile; elsewhere raise user.max_user_namespaces"
    return Finding("namespaces", "problem", tail(result.stderr), fix)


def _check_taps() -> Finding:
    if os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return Finding("taps", "ok", "you can open /dev/net/tun")
    return Finding("taps", "problem", "you cannot open /dev/net/tun", "sudo chmod 0666 /dev/net/tun")


def _check_acceleration() -> Finding:
    if not (obstacle := qemu.kvm_obstacle()):
        return Finding("acceleration", "ok", "KVM")
    fix = "turn virtualisation on in the firmware, join the group kvm, and log in again"
    return Finding("acceleration", "warning", f"software emulation, which is slow: {obstacle}", fix)


def _check_base_image() -> Finding:
    if not (obstacle := base_image.build_obstacle()):
        return Finding("base image", "ok", "Debian is built here, with mmdebstrap")
    fix = "install mmdebstrap and uidmap, and have a range in /etc/subuid and /etc/subgid"
    detail = f"a cloud image is downloaded, so the bake needs an uplink: {obstacle}"
    return Finding("base image", "warning", detail, fix)


def _check_shared_folders() -> Finding:
    if program := shares.find_program():
        return Finding("shared folders", "ok", program)
    return Finding("shared folders", "problem", "virtiofsd is not installed", "install the package `virtiofsd`")


def _check_memory(stack: Stack) -> Finding:
    import psutil  # psutil is slow to load, and most commands do not need it.

    wanted = sum(guest.memory for guest in stack.guests.values())
    total = psutil.virtual_memory().total >> 20
    detail = f"the guests may take {format_size(wanted)} of {total / 1024:.0f}GiB"
    if wanted < total:
        return Finding("memory", "ok", detail)
    return Finding("memory", "warning", detail, "give the guests less `memory`")


def _check_disk(directory: Path) -> Finding:
    free = shutil.disk_usage(directory).free >> 20
    detail = f"{free // 1024}GiB are free"
    if free >= _SPACE_FOR_IMAGES_MIB:
        return Finding("disk", "ok", detail)
    return Finding("disk", "warning", f"{detail}, and a bake may need more", "free some space, or run `agentvm prune`")
