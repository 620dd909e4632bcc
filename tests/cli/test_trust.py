import pytest

from agentvm.cli import first_contact
from agentvm.hosts.proxmox import ca, tls
from tests.support import stacks
from tests.support.pve import certificates


@pytest.fixture
def pin(cli, lab, pve, tmp_path):
    """That of a cluster which has since been installed again."""
    certificates.issue(tmp_path, pve.node, ["127.0.0.1"], old_ca=False)
    (pin := tls.pinned_ca(lab.files)).write_bytes((tmp_path / "pve-root-ca.pem").read_bytes())
    return pin


def test_no_token_is_sent_until_the_certificate_is_accepted(cli, pve, pin):
    old, shown = ca.read(pin), ca.fingerprint(ca.presented(pve.endpoint))
    assert "agentvm trust" in cli("status").err

    asked = cli("trust")
    assert asked.status == 2
    assert all(words in asked.out for words in (ca.fingerprint(old), shown, "pvenode cert info"))
    assert cli("trust", ca.fingerprint(ca.read(pve.ca_file))).status == 1
    assert (pve.log, ca.read(pin)) == ([], old)

    assert ca.fingerprint(ca.read(pve.ca_file)) in cli("trust", shown).out
    assert (ca.read(pin), pve.writes, cli("status").status) == (ca.read(pve.ca_file), [], 0)
    assert "trusted already" in cli("trust").out


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 2)])
def test_a_terminal_is_asked(cli, pve, pin, monkeypatch, answer, status):
    monkeypatch.setattr(first_contact.dialogue, "has_terminal", lambda: True)
    assert cli("trust", stdin=answer).status == status
    assert (ca.read(pin) == ca.read(pve.ca_file)) == bool(pve.log) == (status == 0)


def test_a_ca_file_needs_no_token_and_has_to_have_signed_the_certificate(cli, pve, pin, tmp_path):
    pin.write_text("damaged")
    assert cli("trust", "--ca-file", tmp_path / "pve-root-ca.pem").status == 2
    assert cli("trust", "--ca-file", pve.ca_file).status == 0
    assert (ca.read(pin), pve.log) == (ca.read(pve.ca_file), [])


def test_a_certificate_that_the_system_trusts_retires_the_pin(cli, pve, pin, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(pve.ca_file))
    assert (cli("trust").status, pin.exists()) == (2, True)
    assert (cli("trust", ca.fingerprint(ca.presented(pve.endpoint))).status, pin.exists()) == (0, False)
    assert "trusted already" in cli("trust").out


@pytest.mark.parametrize("pve", [{"names": ("elsewhere.example",)}], indirect=True)
def test_a_wrong_name_is_not_mended_by_a_pin(cli, lab, pve):
    assert "does not name 127.0.0.1" in cli("trust").err


def test_the_local_host_has_nothing_to_trust(cli, tmp_path):
    stacks.project(tmp_path, local=stacks.text(stacks.LOCAL))
    assert cli("trust").status == 2
