"""Whom a connection to Proxmox trusts. Verification is never off."""

import ssl
from pathlib import Path
from typing import Any

import requests.certs
from requests.adapters import HTTPAdapter

from agentvm.errors import InputError
from agentvm.project import StackFiles


def pinned_ca(stack: StackFiles) -> Path:
    """Where a stack keeps its cluster's CA. The file need not exist."""
    return stack.file.with_name(f"{stack.name}.ca.pem")


def bundle_file(stack: StackFiles) -> Path:
    """Where the plugin gets the roots and the pin."""
    return stack.private("ca-bundle.pem")


def context(ca_file: Path | None) -> ssl.SSLContext:
    """Trusts the pinned CA alone where there is one, else the system's roots."""
    if not (ca_file and ca_file.exists()):
        trust = ssl.create_default_context()
        trust.load_verify_locations(_system_roots())
        return trust
    try:
        trust = ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise InputError(f"{ca_file} is not a certificate", "copy the node's /etc/pve/pve-root-ca.pem to it") from None
    # Older clusters' CAs lack keyUsage, which Python 3.13's strict mode demands.
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # The pin need not be a root: `init` starts from the node's own certificate.
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return trust


def bundle(ca_file: Path) -> bytes:
    """For SSL_CERT_FILE, which replaces the roots that Pulumi needs for its own downloads."""
    return _system_roots().read_bytes() + b"\n" + ca_file.read_bytes()


def _system_roots() -> Path:
    # Python on macOS may know of none.
    return Path(ssl.get_default_verify_paths().cafile or requests.certs.where())  # type: ignore[attr-defined]


class Adapter(HTTPAdapter):
    """Verifies by one context, whatever the caller or REQUESTS_CA_BUNDLE says."""

    def __init__(self, trust: ssl.SSLContext) -> None:
        super().__init__()
        self._trust = trust

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._trust, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The inherited one would add requests' own roots to the context."""
