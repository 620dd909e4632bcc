"""Making Pulumi's Proxmox plugin trust the pinned CA on macOS.

The plugin has no CA setting, and before Go 1.27 Go programs on macOS ignore SSL_CERT_FILE and ask the system. So the
CA goes into the user's login keychain, trusted for TLS to the endpoint's host alone: a cluster's CA has no name
constraints, and could otherwise vouch for any site. agentvm's own connections use the pinned file, as on Linux.
"""

import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509

from agentvm import process, progress
from agentvm.errors import FailedError
from agentvm.finding import Finding
from agentvm.hosts.proxmox.trust import ca
from agentvm.text import tail

_TIMEOUT = 60


def add_ca(endpoint: str, pin: Path) -> None:
    """Add the pinned CA to the macOS login keychain, unless Pulumi's Proxmox plugin already trusts the endpoint."""
    if not _why_untrusted(endpoint, pin):
        return
    ca.verify(endpoint, ca.read(pin))  # An outdated CA must not go into the keychain.
    progress.say(
        f"Adding {pin.name} to your login keychain, trusted for {urlsplit(endpoint).hostname} alone, because the "
        "Proxmox plugin looks nowhere else. macOS will ask for your password."
    )
    if process.attach(command := _add_command(endpoint, pin)):
        raise FailedError(
            f"{pin.name} was not added to the keychain", f"at this Mac's screen, run {shlex.join(command)}"
        )
    if reason := _why_untrusted(endpoint, pin):
        raise FailedError(
            f"macOS does not trust {endpoint}, though it has the CA: {reason}",
            "it wants a certificate of at most 825 days, for server use; to have the node make one, run "
            "`pvecm updatecerts --force && systemctl restart pveproxy` there",
        )


def diagnose(endpoint: str, pin: Path | None) -> list[Finding]:
    if not pin or not _needs_keychain(pin):
        return []
    if reason := _why_untrusted(endpoint, pin):
        fix = f"`agentvm up` adds the CA; or run {shlex.join(_add_command(endpoint, pin))}"
        return [Finding("keychain", "problem", f"the Proxmox plugin would not trust the node: {reason}", fix)]
    return [Finding("keychain", "ok", "macOS trusts the node, and so will the Proxmox plugin")]


def removal_command(authority: x509.Certificate) -> str | None:
    """Return the command that removes the CA from the keychain, or None if it is not there."""
    if not _is_macos():
        return None
    digest = ca.fingerprint(authority).replace(":", "")
    listed = process.run(["security", "find-certificate", "-a", "-Z", _keychain_path()], check=False, timeout=_TIMEOUT)
    there = digest.encode() in listed.stdout
    return shlex.join(["security", "delete-certificate", "-t", "-Z", digest, _keychain_path()]) if there else None


def _is_macos() -> bool:
    return sys.platform == "darwin"


def _needs_keychain(pin: Path) -> bool:
    return _is_macos() and pin.exists()


def _why_untrusted(endpoint: str, pin: Path) -> str | None:
    """Return why macOS, which verifies certificates for Pulumi's Proxmox plugin, distrusts the endpoint, or None."""
    if not _needs_keychain(pin):
        return None
    with ca.as_file(ca.server_certificate(endpoint)) as shown:
        question = ["security", "verify-cert", "-c", str(shown), *_policy_arguments(endpoint), "-L"]
        result = process.run(question, check=False, timeout=_TIMEOUT)
    return (tail(result.stderr or result.stdout) or "not trusted") if result.returncode else None


def _add_command(endpoint: str, pin: Path) -> list[str]:
    authority = ca.read(pin)
    kind = "trustRoot" if ca.has_signed(authority, authority) else "trustAsRoot"
    return ["security", "add-trusted-cert", "-r", kind, *_policy_arguments(endpoint), "-k", _keychain_path(), str(pin)]


def _policy_arguments(endpoint: str) -> list[str]:
    return ["-p", "ssl", "-s", str(urlsplit(endpoint).hostname)]


def _keychain_path() -> str:
    return str(Path.home() / "Library" / "Keychains" / "login.keychain-db")
