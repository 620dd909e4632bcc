"""A cluster CA and a node certificate signed by it."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PEM = serialization.Encoding.PEM


def _subject(common_name, unit, organisation):
    return x509.Name(
        [
            x509.NameAttribute(NameOID.COMMON_NAME, common_name),
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit),
            x509.NameAttribute(NameOID.ORGANIZATION_NAME, organisation),
        ]
    )


def _alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


def _certificate_builder(subject, key, issuer, issuer_key, days):
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + datetime.timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), False)
    )


def issue(directory, node, names, old_ca):
    """Write pve-root-ca.pem, pve-ssl.pem and pve-ssl.key."""
    # Proxmox uses RSA, whose keys take too long to make for every test.
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name = _subject("Proxmox Virtual Environment", directory.name, "PVE Cluster Manager CA")
    ca = _certificate_builder(ca_name, ca_key, ca_name, ca_key, 3650).add_extension(
        x509.BasicConstraints(True, None), True
    )
    if not old_ca:
        signs_certificates_and_lists = x509.KeyUsage(*[False] * 5, True, True, False, False)
        ca = ca.add_extension(signs_certificates_and_lists, True)
    name = _subject(f"{node}.home.arpa", "PVE Cluster Node", "Proxmox Virtual Environment")
    leaf = (
        _certificate_builder(name, key, ca_name, ca_key, 730)
        .add_extension(x509.BasicConstraints(False, None), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .add_extension(x509.SubjectAlternativeName([_alternative_name(n) for n in names]), False)
    )
    (directory / "pve-root-ca.pem").write_bytes(ca.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    (directory / "pve-ssl.pem").write_bytes(leaf.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    (directory / "pve-ssl.key").write_bytes(
        key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def describe(path):
    """Return the certificate's entry for /nodes/N/certificates/info."""
    certificate = x509.load_pem_x509_certificate(path.read_bytes())
    return {
        "filename": path.name,
        "pem": path.read_text(),
        "fingerprint": certificate.fingerprint(hashes.SHA256()).hex(":").upper(),
        "subject": "".join(f"/{part.rfc4514_string()}" for part in certificate.subject),
        "issuer": "".join(f"/{part.rfc4514_string()}" for part in certificate.issuer),
        "notbefore": int(certificate.not_valid_before_utc.timestamp()),
        "notafter": int(certificate.not_valid_after_utc.timestamp()),
        "public-key-type": "id-ecPublicKey",
        "public-key-bits": 256,
        "san": [
            str(name.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
        ],
    }
