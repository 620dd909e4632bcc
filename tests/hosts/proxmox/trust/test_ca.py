import socket

import pytest

from agentvm.errors import InputError, UnreachableError
from agentvm.hosts.proxmox.api import Api
from agentvm.hosts.proxmox.trust import ca
from tests.support.pve import certificates, serve


@pytest.fixture(scope="module")
def node():
    with serve(old_ca=True) as pve:
        yield pve


def test_the_nodes_certificate_is_read_without_a_request(node):
    requests = len(node.log)
    shown = certificates.describe(node.ca_file.with_name("pve-ssl.pem"))["fingerprint"]

    assert ca.fingerprint(ca.server_certificate(node.endpoint)) == shown
    assert len(node.log) == requests


def test_the_accepted_certificate_leads_to_the_clusters_ca(node):
    authority = ca.fetch(node.endpoint, node.token, ca.server_certificate(node.endpoint))

    assert ca.pem(authority) == node.ca_file.read_bytes()
    with ca.as_file(authority) as pin:
        assert Api(node.endpoint, node.token, pin).get("/version")["version"] == node.version


def test_the_token_does_not_go_to_a_server_that_changed_after_the_acceptance(node):
    with serve() as other:
        with pytest.raises(InputError, match="is not trusted"):
            ca.fetch(other.endpoint, node.token, ca.server_certificate(node.endpoint))
        assert other.log == []


def test_a_ca_that_did_not_sign_the_certificate_is_not_pinned(node):
    with serve() as custom:
        custom.ca_file.write_bytes(node.ca_file.read_bytes())

        with pytest.raises(InputError, match=r"(?s)not from the cluster's CA.*--ca-file"):
            ca.fetch(custom.endpoint, custom.token, ca.server_certificate(custom.endpoint))
        with pytest.raises(InputError, match="is not trusted"):
            ca.verify(custom.endpoint, ca.read(node.ca_file))


def test_the_systems_roots_are_told_from_another_stacks_bundle(node, monkeypatch, tmp_path):
    assert not ca.system_trusts(node.endpoint)
    monkeypatch.setenv("SSL_CERT_FILE", str(node.ca_file))
    assert ca.system_trusts(node.endpoint)

    (bundle := tmp_path / ".agentvm" / "ca-bundle.pem").parent.mkdir()
    bundle.write_bytes(node.ca_file.read_bytes())
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    assert not ca.system_trusts(node.endpoint)


def test_a_fingerprint_may_be_typed_in_any_usual_way(node):
    certificate = ca.server_certificate(node.endpoint)
    shown = ca.fingerprint(certificate)

    for typed in (shown, shown.replace(":", "").lower(), f"sha256 Fingerprint={shown}\n"):
        assert ca.has_fingerprint(certificate, typed)
    for typed in ("", ":", shown[:-3], ca.fingerprint(ca.read(node.ca_file))):
        assert not ca.has_fingerprint(certificate, typed)


def test_a_closed_port_is_unreachable():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UnreachableError, match="cannot be reached"):
            ca.server_certificate(f"https://127.0.0.1:{unused.getsockname()[1]}")
