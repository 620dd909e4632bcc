"""The certificate authority with which a gateway ends TLS for registries and services.

A stack's key stays in Pulumi's state, encrypted, and a jail's is never stored. The gateway gets only the certificates
that it serves, and the agent gets only the authority's certificate.
"""

import base64
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A guest that resumes from a snapshot, or on a computer that has slept, has a clock that is behind.
_VALID_SINCE = datetime(2020, 1, 1, tzinfo=UTC)
_LIFETIME = timedelta(days=20 * 365)


@dataclass(frozen=True)
class Authority:
    key: str = field(repr=False)
    certificate: str  # In Base64.

    @classmethod
    def for_names(cls, names: Sequence[str], key: str | None = None) -> "Authority":
        """Make an authority that is valid only for these names and those below them, and for no IP address.

        Given an earlier authority's `key`, a program that still trusts that one accepts the names that both have.
        """
        private = _load_key(key) if key else ec.generate_private_key(ec.SECP256R1())
        identifier = x509.SubjectKeyIdentifier.from_public_key(private.public_key())
        subject = _name(f"agentvm gateway {identifier.digest.hex()[:12]}")
        constraints = x509.NameConstraints(
            permitted_subtrees=[x509.DNSName(name) for name in names],
            excluded_subtrees=[x509.IPAddress(ip_network(everything)) for everything in ("0.0.0.0/0", "::/0")],
        )
        certificate = (
            _builder(subject, subject, private)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .add_extension(constraints, critical=True)
            .serial_number(x509.random_serial_number())
            .sign(private, hashes.SHA256())
        )
        return cls(_key_text(private), base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode())

    def issue(self, names: Sequence[str]) -> dict[str, str]:
        """Return a certificate and its key for each name, in the one file that HAProxy reads."""
        signer, key = _load_key(self.key), ec.generate_private_key(ec.SECP256R1())
        issuer = x509.load_der_x509_certificate(base64.b64decode(self.certificate)).subject
        common = (
            _builder(_name("agentvm gateway"), issuer, key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        )
        issued = {}
        for name in names:
            named = common.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            certificate = named.serial_number(x509.random_serial_number()).sign(signer, hashes.SHA256())
            issued[name] = certificate.public_bytes(serialization.Encoding.PEM).decode() + _key_text(key)
        return issued


def as_pem(certificate: str) -> str:
    return ssl.DER_cert_to_PEM_cert(base64.b64decode(certificate))


def _builder(subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        not_valid_before=_VALID_SINCE,
        not_valid_after=datetime.now(UTC) + _LIFETIME,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _load_key(text: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(text.encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()
