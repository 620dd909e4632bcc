"""What install.sh does to a guest, as real clients see it."""

import shutil

import pytest

from agentvm.authority import Authority, as_pem
from tests.guest.trust.guest import BUNDLE, CLIENTS, OUTSIDE, OWN, PUBLIC_ROOT, needs

pytestmark = pytest.mark.system


@pytest.mark.parametrize("action", CLIENTS)
def test_a_client_trusts_the_gateway_only_once_it_is_installed(new_guest, issuers, action):
    needs(CLIENTS[action])
    assert new_guest.client(action).returncode != 0
    new_guest.deliver(issuers.gateway.certificate)
    assert f"{action} worked" in new_guest.client(action).stdout


def test_the_ca_is_not_trusted_for_other_names(guest):
    assert "permitted subtree violation" in guest.run("curl", f"https://{OUTSIDE}/").stdout


def test_a_client_that_reads_the_directory_trusts_it(guest):
    guest.path(BUNDLE).write_text(PUBLIC_ROOT)
    assert guest.run("curl", "--capath", "/etc/ssl/certs", "https://pypi.org/").returncode == 0


def test_update_ca_certificates_keeps_it(guest, issuers):
    assert guest.run("update-ca-certificates", "--fresh").returncode == 0
    assert as_pem(issuers.gateway.certificate) in guest.path(BUNDLE).read_text()


@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_new_certificate_replaces_the_old(guest, issuers, rebuilt):
    if rebuilt:
        guest.run("update-ca-certificates")
    narrower = Authority.for_names(["crates.io"], issuers.gateway.key).certificate
    guest.deliver(narrower)
    assert guest.path(BUNDLE).read_text().split() == (PUBLIC_ROOT + as_pem(narrower)).split()
    assert "permitted subtree violation" in guest.client("curl_get").stdout
    assert guest.path("/etc/environment").read_text().count("SSL_CERT_FILE") == 1


def test_an_empty_certificate_takes_all_back(new_guest, issuers):
    new_guest.run("true")  # This makes the mount points.
    before = new_guest.files()
    new_guest.deliver("")
    assert new_guest.files() == before
    new_guest.deliver(issuers.gateway.certificate)
    new_guest.deliver("")
    assert new_guest.files() == before


def test_the_same_certificate_again_starts_no_program(guest, issuers):
    guest.path("/only-bash").mkdir()
    guest.path("/only-bash/bash").symlink_to(shutil.which("bash"))
    assert guest.deliver(issuers.gateway.certificate, f"PATH={guest.path('/only-bash')}") == ""


def test_a_run_that_was_cut_short_is_made_up_for(guest, issuers):
    whole = guest.files()
    for name in ("installed", "ca.crt"):
        guest.path(f"/usr/local/share/agentvm-trust/{name}").unlink()
    guest.deliver(issuers.gateway.certificate)
    assert guest.files() == whole


def test_javas_hook_hears_of_each_change(new_guest, issuers):
    heard = new_guest.path("/heard")
    new_guest.write("/etc/ca-certificates/update.d/java", f"#!/bin/sh\ncat >> {heard}\n", 0o755)
    new_guest.deliver(issuers.gateway.certificate)
    new_guest.deliver("")
    assert heard.read_text().split() == [f"{sign}/etc/ssl/certs/agentvm-gateway.pem" for sign in "+-"]


def test_a_variable_from_the_template_keeps_its_ca(new_guest, issuers):
    new_guest.write("/etc/own.pem", f"{issuers.own}a private key\n")
    new_guest.write("/etc/environment", 'SSL_CERT_FILE="/etc/own.pem"\n')
    new_guest.deliver(issuers.gateway.certificate)
    assert new_guest.run("curl", f"https://{OWN}/").returncode == 0
    assert new_guest.client("curl_get").returncode == 0
    assert "private" not in new_guest.run("sh", "-c", 'cat "$SSL_CERT_FILE"').stdout


def test_a_runc_of_the_users_own_is_kept(new_guest, issuers):
    new_guest.write("/usr/local/sbin/runc", "the user's")
    assert "containers will not trust the gateway" in new_guest.deliver(issuers.gateway.certificate)
    assert new_guest.path("/usr/local/sbin/runc").read_text() == "the user's"


@pytest.mark.parametrize(
    ("running", "is_stopped"),
    [([], False), (["dockerd"], True), (["dockerd", "containerd-shim-runc-v2"], False), (["dockerd", "runc"], False)],
)
def test_docker_is_restarted_only_when_it_runs_nothing(new_guest, issuers, running, is_stopped):
    new_guest.write("/usr/local/sbin/systemctl", '#!/bin/sh\necho "$@"\n', 0o755)
    starts = []
    for name in running:
        shutil.copy(shutil.which("sleep"), new_guest.path(name))
        starts.append(f"{new_guest.path(name)} 300 & until grep -q ^{name[:15]} /proc/$!/comm; do :; done")
    said = new_guest.deliver(issuers.gateway.certificate, "\n".join(starts))
    assert ("stop docker.service" in said) == is_stopped
