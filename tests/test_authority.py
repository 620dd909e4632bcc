import ssl
from contextlib import suppress

import pytest

from agentvm.authority import Authority, as_pem


def handshake(tmp_path, trusted, issuer, name):
    """Connect to a server that has the issuer's certificate for the name, with a client that trusts one authority."""
    (path := tmp_path / "server.pem").write_text(issuer.issue([name])[name])
    serving, calling = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    serving.load_cert_chain(path)
    calling.load_verify_locations(cadata=as_pem(trusted.certificate))
    calling.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = calling.wrap_bio(down, up, server_hostname=name), serving.wrap_bio(up, down, server_side=True)
    for end in (client, server):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()
    return client.getpeercert()["subjectAltName"]


def test_authority_is_valid_only_for_its_names(tmp_path):
    authority = Authority.for_names(["pypi.org"])
    assert handshake(tmp_path, authority, authority, "pypi.org") == (("DNS", "pypi.org"),)
    with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree"):
        handshake(tmp_path, authority, authority, "api.anthropic.com")


def test_program_that_trusts_the_earlier_certificate_keeps_the_names_that_it_had(tmp_path):
    earlier = Authority.for_names(["pypi.org"])
    renewed = Authority.for_names(["pypi.org", "new.example"], earlier.key)
    assert handshake(tmp_path, earlier, renewed, "pypi.org")
    assert handshake(tmp_path, renewed, renewed, "new.example")


def test_gateway_is_not_given_the_authoritys_key():
    authority = Authority.for_names(["pypi.org"])
    assert authority.key not in authority.issue(["pypi.org"])["pypi.org"]
    assert "PRIVATE" not in repr(authority)
