"""The certificates that the gateway and the agent trust."""

import re
from pathlib import Path

from agentvm.errors import FailedError, InputError
from agentvm.guardrails.network import variables

BUNDLE = Path("/run/agentvm-trust.pem")
SYSTEM_BUNDLES = tuple(
    map(
        Path,
        (
            "/etc/ssl/certs/ca-certificates.crt",
            "/etc/pki/tls/certs/ca-bundle.crt",
            "/etc/ssl/cert.pem",
            "/etc/ssl/ca-bundle.pem",
        ),
    )
)
# Programs that bring their own roots read one of these.
VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
)


def workstation_roots() -> bytes:
    """Return the system's roots, and those that the user's variables name."""
    if not (system := next(filter(Path.exists, SYSTEM_BUNDLES), None)):
        raise FailedError(f"there is no {SYSTEM_BUNDLES[0]}", "sudo apt install ca-certificates")
    values = variables.in_effect()
    paths = {Path(values[name]): name for name in VARIABLES if values.get(name)}
    directories = [Path(each) for each in values.get("SSL_CERT_DIR", "").split(":") if each]
    paths |= dict.fromkeys(filter(Path.is_dir, directories), "SSL_CERT_DIR")
    return b"\n".join([system.read_bytes(), *(_read(path, name) for path, name in paths.items())])


def _read(path: Path, variable: str) -> bytes:
    try:
        files = filter(Path.is_file, path.glob("*.[0-9]")) if path.is_dir() else [path]  # OpenSSL names them by hash.
        return b"\n".join(_certificates_in(file.read_bytes()) for file in files)
    except OSError as error:
        raise InputError(f"{variable}: {path}: {error.strerror}", "correct the variable, or unset it") from None


def _certificates_in(pem: bytes) -> bytes:
    """Return only the certificates of a PEM file, which may hold a private key too."""
    return b"".join(re.findall(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\s?", pem, re.DOTALL))
