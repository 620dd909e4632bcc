"""Fetching and checking a node's certificate, and the cluster's CA that signed it.

pveproxy sends its own certificate and not the cluster's CA, and the call that returns the CA needs the token. So
trust starts from the node's certificate: once the user has accepted that, a connection which trusts nothing else
carries the token and brings back the CA. The CA is pinned because the node's certificate lasts only two years.
"""

import os
import re
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests.utils
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization

from agentvm.errors import InputError, UnreachableError
from agentvm.hosts.proxmox.api import TIMEOUTS, Api
from agentvm.hosts.proxmox.trust import tls

_NAME_MISMATCH = (62, 64)  # OpenSSL's verification errors for a wrong host name and a wrong IP address.


def server_certificate(endpoint: str) -> x509.Certificate:
    """Return the certificate that the endpoint presents, unverified. Nothing is sent but the TLS handshake."""
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    return x509.load_der_x509_certificate(_handshake(endpoint, unverified))


def system_trusts(endpoint: str) -> bool:
    # Ignore SSL_CERT_FILE if it came from `agentvm env --json`: that file adds a stack's CA to the system's roots.
    is_stack_bundle = bool({".agentvm", "agentvm"} & set(Path(os.environ.get("SSL_CERT_FILE", "")).parts))
    try:
        _handshake(endpoint, tls.context(Path(requests.utils.DEFAULT_CA_BUNDLE_PATH) if is_stack_bundle else None))
    except ssl.SSLCertVerificationError:
        return False
    return True


def verify(endpoint: str, anchor: x509.Certificate) -> None:
    """Raise unless the endpoint's certificate is in date, names the endpoint, and is `anchor` or was signed by it."""
    try:
        with as_file(anchor) as file:
            _handshake(endpoint, tls.context(file))
    except ssl.SSLCertVerificationError as error:
        if error.verify_code not in _NAME_MISMATCH:
            raise InputError(
                f"the certificate of {endpoint} is not trusted: {error.verify_message}",
                "check both clocks, and that the CA is the one that signed it",
            ) from None
        names = _list_names(server_certificate(endpoint))
        raise InputError(
            f"the certificate does not name {urlsplit(endpoint).hostname}, only {names}",
            "use one of those in the endpoint; or correct the node's /etc/hosts, and run "
            "`pvecm updatecerts --force && systemctl restart pveproxy` there",
        ) from None


def fetch(endpoint: str, token: str, accepted: x509.Certificate) -> x509.Certificate:
    """Return the CA that signed the `accepted` certificate. The token goes only to a server that has `accepted`."""
    with as_file(accepted) as file:
        api = Api(endpoint, token, file)
        node = max(api.get("/nodes"), key=lambda entry: entry.get("status") == "online")["node"]
        known = api.get(f"/nodes/{node}/certificates/info")
    for candidate in (*(x509.load_pem_x509_certificate(entry["pem"].encode()) for entry in known), accepted):
        if has_signed(candidate, accepted):
            return candidate
    raise InputError(
        f"the certificate of {endpoint} is not from the cluster's CA, but from {accepted.issuer.rfc4514_string()}",
        "pass that CA's certificate with --ca-file",
    )


def read(file: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(file.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{file} is not a certificate", "copy the node's /etc/pve/pve-root-ca.pem") from None


def pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def fingerprint(certificate: x509.Certificate) -> str:
    """Return the SHA-256 fingerprint as Proxmox shows it: upper-case hex, with colons."""
    return certificate.fingerprint(hashes.SHA256()).hex(":").upper()


def has_fingerprint(certificate: x509.Certificate, typed: str) -> bool:
    """Compare a typed fingerprint. Case and colons are ignored, and openssl's whole output line is accepted."""
    digits = re.sub(r"[\s:]", "", typed.rpartition("=")[2])
    return digits.lower() == certificate.fingerprint(hashes.SHA256()).hex()


def has_signed(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


@contextmanager
def as_file(certificate: x509.Certificate) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "anchor.pem")
        file.write_bytes(pem(certificate))
        yield file


def _list_names(certificate: x509.Certificate) -> str:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return certificate.subject.rfc4514_string()
    return ", ".join(str(name.value) for name in names)


def _handshake(endpoint: str, trust: ssl.SSLContext) -> bytes:
    url = urlsplit(endpoint)
    try:
        with (
            socket.create_connection((url.hostname, url.port or 443), TIMEOUTS[0]) as plain,
            trust.wrap_socket(plain, server_hostname=url.hostname) as secure,
        ):
            return secure.getpeercert(binary_form=True) or b""
    except ssl.SSLCertVerificationError:
        raise
    except (OSError, UnicodeError) as error:
        how = "does not speak TLS" if isinstance(error, ssl.SSLError) else "cannot be reached"
        raise UnreachableError(f"{endpoint} {how}", "check the address and port, and that the node is on") from None
