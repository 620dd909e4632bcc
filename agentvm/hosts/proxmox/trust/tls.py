"""The TLS settings for connections to Proxmox. Certificate verification is never turned off."""

import ssl
from pathlib import Path
from typing import Any

import requests.certs
from requests.adapters import HTTPAdapter

from agentvm.errors import InputError
from agentvm.project import StackFiles


def pinned_ca(stack: StackFiles) -> Path:
    """Return the path of the stack's pinned CA certificate. The file need not exist."""
    return stack.file.with_name(f"{stack.name}.ca.pem")


def bundle_file(stack: StackFiles) -> Path:
    """Return the path of the CA bundle that Pulumi's Proxmox plugin uses."""
    return stack.private("ca-bundle.pem")


def context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that trusts only the pinned CA, or the system's roots if there is no pinned CA."""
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
    # The trusted certificate need not be a root CA: `init` starts by trusting the node's own certificate.
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return trust


def bundle(ca_file: Path) -> bytes:
    """Return the system's roots and the pinned CA, for SSL_CERT_FILE. Pulumi needs the roots for its downloads."""
    return _system_roots().read_bytes() + b"\n" + ca_file.read_bytes()


def _system_roots() -> Path:
    # Python on macOS may have no default CA file.
    return Path(ssl.get_default_verify_paths().cafile or requests.certs.where())  # type: ignore[attr-defined]


class Adapter(HTTPAdapter):
    """A requests adapter that always verifies with one SSL context, whatever `verify` or REQUESTS_CA_BUNDLE says."""

    def __init__(self, trust: ssl.SSLContext) -> None:
        super().__init__()
        self._trust = trust

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, _ = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._trust, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Do nothing. The inherited method would add requests' bundled roots to the context."""
