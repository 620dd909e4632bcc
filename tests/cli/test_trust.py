import pytest

from agentvm.hosts.proxmox.trust import ca, tls
from agentvm.operations import consent
from tests.support import stacks
from tests.support.pve import certificates


@pytest.fixture
def pin(cli, lab, pve, tmp_path):
    """Pin a CA that the node no longer uses, as if the cluster had been reinstalled."""
    certificates.issue(tmp_path, pve.node, ["127.0.0.1"], old_ca=False)
    (pin := tls.pinned_ca(lab.files)).write_bytes((tmp_path / "pve-root-ca.pem").read_bytes())
    return pin


def test_no_token_is_sent_until_the_certificate_is_accepted(cli, pve, pin):
    old, shown = ca.read(pin), ca.fingerprint(ca.server_certificate(pve.endpoint))
    assert "agentvm trust" in cli("status").err

    asked = cli("trust")
    assert asked.status == 2
    assert ca.fingerprint(old) in asked.out
    assert shown in asked.out
    assert "pvenode cert info" in asked.out
    assert cli("trust", ca.fingerprint(ca.read(pve.ca_file))).status == 1
    assert pve.log == []
    assert ca.read(pin) == old

    assert ca.fingerprint(ca.read(pve.ca_file)) in cli("trust", shown).out
    assert ca.read(pin) == ca.read(pve.ca_file)
    assert pve.writes == []
    assert cli("status").status == 0
    assert "trusted already" in cli("trust").out


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 2)])
def test_a_terminal_is_asked(cli, pve, pin, monkeypatch, answer, status):
    monkeypatch.setattr(consent, "has_terminal", lambda: True)
    assert cli("trust", stdin=answer).status == status
    accepted = status == 0
    assert (ca.read(pin) == ca.read(pve.ca_file)) == accepted
    assert bool(pve.log) == accepted


def test_a_ca_file_needs_no_token_and_has_to_have_signed_the_certificate(cli, pve, pin, tmp_path):
    pin.write_text("damaged")
    assert cli("trust", "--ca-file", tmp_path / "pve-root-ca.pem").status == 2
    assert cli("trust", "--ca-file", pve.ca_file).status == 0
    assert ca.read(pin) == ca.read(pve.ca_file)
    assert pve.log == []


def test_a_certificate_that_the_system_trusts_retires_the_pin(cli, pve, pin, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pve.ca_file))
    assert cli("trust").status == 2
    assert pin.exists()
    assert cli("trust", ca.fingerprint(ca.server_certificate(pve.endpoint))).status == 0
    assert not pin.exists()
    assert "trusted already" in cli("trust").out


@pytest.mark.parametrize("pve", [{"names": ("elsewhere.example",)}], indirect=True)
def test_a_wrong_name_is_not_fixed_by_a_pin(cli, lab, pve):
    assert "does not name 127.0.0.1" in cli("trust").err


def test_the_local_host_has_nothing_to_trust(cli, tmp_path):
    stacks.project(tmp_path, local=stacks.text(stacks.LOCAL))
    assert cli("trust").status == 2
