"""`agentvm repo`, and what `run --fresh` preserves, against a fake forge that requires deploy keys."""

import json
import os
import subprocess
import threading
from contextlib import suppress
from socket import SHUT_RDWR
from types import SimpleNamespace

import pytest

from agentvm.errors import FailedError
from agentvm.hosts.local.host import LocalHost
from agentvm.project import forges, web
from agentvm.project.keys import KeyPair
from agentvm.work.code.inventory import unfetched
from agentvm.work.code.ledger import Ledger
from agentvm.work.deploy_keys import carry_over, keyring, record
from tests.docs.terminal import Terminal
from tests.support.home import FakeSsh
from tests.support.manual import example, runs
from tests.support.standins import forge as standin
from tests.support.standins.internet import FORGE

APP = "https://github.com/me/app"
SIGN_IN = {"claudeAiOauth": {"accessToken": "made-up-token", "scopes": ["user:inference"], "expiresAt": 1}}
CREDENTIALS = "/home/dev/.claude/.credentials.json"


@pytest.fixture
def forge(guest, tmp_path):
    def serve():
        with suppress(OSError):
            while True:
                threading.Thread(target=forge, args=[listener.accept()[0]], daemon=True).start()

    forge = standin.Forge(tmp_path / "served")
    forge.commit, forge.deploy_keys = standin.repository(forge.repository), {}
    guest.box.write("/etc/hosts", "127.0.0.1 localhost github.com\n")
    (listener := guest.box.listener(22)).listen()
    threading.Thread(target=serve, daemon=True).start()
    yield forge
    listener.shutdown(SHUT_RDWR)


@pytest.fixture
def agentvm(cli, guest, forge, home_file, monkeypatch):
    guest.configure()
    home_file(".ssh/known_hosts", f"github.com {forge.host_key}\n")
    (ranges := forges.path_of(guest.files.project, "github")).parent.mkdir(parents=True)
    ranges.write_text(FORGE)
    monkeypatch.chdir(guest.files.project.root)
    return cli


@pytest.fixture
def add_key(agentvm, forge):
    def add(url=APP, path="me/app"):
        key = json.loads(agentvm("repo", "add", url, "--json").out)
        forge.deploy_keys[key["public_key"]] = path
        done = agentvm("repo", "add", url)
        assert done.status == 0, done.err
        return key

    return add


def states(agentvm):
    return [(key["name"], key["state"]) for key in json.loads(agentvm("repo", "list", "--json").out)["keys"]]


def test_add_prints_the_key_and_clones_once_it_is_registered(agentvm, guest, forge, tmp_path):
    first = agentvm("repo", "add", APP)
    public = guest.sh("ssh-keygen -y -f .ssh/agentvm/*")
    assert first.status == 1
    assert "run this again" in first.err
    assert "first use" not in first.err
    assert first.out == f"Add this key, without write access, at {APP}/settings/keys\n\n{public}\n\n"
    assert guest.sh("ls -A work") == ""

    forge.deploy_keys[public] = "me/app"
    for url in (APP, "git@github.com:me/app.git"):
        assert guest.sh("ssh-keygen -l -f .ssh/agentvm/*").split()[1] in agentvm("repo", "add", url).out
    assert guest.sh("git -C work/app rev-parse HEAD") == forge.commit
    private = guest.sh("sed -n 4p .ssh/agentvm/*").encode()
    here = [*guest.files.project.root.rglob("*"), *guest.files.project.private().rglob("*")]
    assert not [path for path in here if path.is_file() and private in path.read_bytes()]

    assert unfetched(FakeSsh(guest), Ledger(tmp_path / "none")) == []
    guest.sh("git -C work/app commit -qm own --allow-empty")
    assert unfetched(FakeSsh(guest), Ledger(tmp_path / "none")) == ["~/work/app: 1 commit on main"]


def test_each_repository_has_its_own_key_under_every_spelling(add_key, guest, forge):
    assert add_key()["public_key"] != add_key("ssh://git@github.com/me/app2.git", "me/app2")["public_key"]
    for url in (APP, f"{APP}2.git", "git@github.com:me/app.git", "git@github.com:me/app2", f"ssh://git@{APP[8:]}/"):
        assert forge.commit in guest.sh(f"cd /tmp; git ls-remote {url}")
    for other in (f"{APP}-docs", f"{APP}.github.io", f"{APP}22", "git@github.com:me/apple.git"):
        assert guest.sh(f"git ls-remote --get-url {other}") == other


def test_at_a_terminal_it_waits_for_the_key(agentvm, guest, forge, monkeypatch):
    def register(*_):
        forge.deploy_keys[record.read(guest.files, "agent").keys[0].public] = "me/app"
        return True

    monkeypatch.setattr("agentvm.operations.consent.has_terminal", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *arguments, **_: register(*arguments))
    assert agentvm("repo", "add", APP, "--name", "mine").status == 0
    assert guest.sh("ls work") == "mine"


def test_register_gives_gh_the_public_half_and_no_write_access(agentvm, guest, home_file, monkeypatch):
    gh = home_file("bin/gh", '#!/bin/sh\necho "$@" > ~/called; cat "$4" >> ~/called\n', 0o755)
    monkeypatch.setenv("PATH", str(gh.parent), prepend=os.pathsep)
    agentvm("repo", "add", APP, "--register")
    called, public = (gh.parent.parent / "called").read_text().splitlines()
    assert called.startswith("repo deploy-key add ")
    assert called.endswith(".pub --repo github.com/me/app --title agentvm agent.local.project")
    assert public == guest.sh("ssh-keygen -y -f .ssh/agentvm/*")

    home_file("bin/gh", "#!/bin/sh\necho 'HTTP 404' >&2; exit 1\n", 0o755)
    assert "gh did not register the key: HTTP 404" in agentvm("repo", "add", APP, "--register").err


@runs(adding=example("code.md", "agentvm repo add"))
def test_the_manuals_example(agentvm, guest, forge, home_file, tmp_path, monkeypatch, adding):
    gh = home_file("bin/gh", f'#!/bin/sh\ncp "$4" {tmp_path}/registered\n', 0o755)
    monkeypatch.setenv("PATH", str(gh.parent), prepend=os.pathsep)
    forge.deploy_keys = SimpleNamespace(get=lambda key: key in (tmp_path / "registered").read_text() and "me/app")
    guest.set("guests.agent.allow", [])
    Terminal(tmp_path / "terminal").type(adding, cwd=guest.files.project.root)
    assert guest.sh("git -C work/app rev-parse HEAD") == forge.commit


def test_the_host_key_is_published_known_or_said_to_be_first_use(agentvm, guest, forge, home_file, monkeypatch):
    known_hosts = home_file(".ssh/known_hosts", "")
    said = agentvm("repo", "add", APP).err
    assert "first use" in said
    assert record.fingerprint(forge.host_key) in said
    assert "first use" not in agentvm("repo", "add", APP).err

    home_file(".ssh/known_hosts", f"github.com {KeyPair.generate().public}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", known_hosts], check=True, capture_output=True)
    assert "other than the pinned one" in agentvm("repo", "add", APP).err

    monkeypatch.setattr(LocalHost, "is_online", lambda _: True)
    monkeypatch.setattr(web, "read", lambda _: json.dumps({"ssh_keys": [forge.host_key]}))
    assert "does not accept the key" in agentvm("repo", "add", APP).err


def test_what_stands_in_the_way_is_said_with_its_fix(agentvm, guest):
    guest.sh("mkdir work/app; touch work/app/notes")
    for url, fix in {
        APP: "--name",
        "https://gitlab.com/me/app": "agentvm allow --guest agent gitlab.com",
        "https://git.example/me/app": "set network.forges to `github.com, gitlab.com, git.example`",
        "ssh://git@github.com:2222/me/app": "`holes`",
        "https://me:secret@github.com/me/app": "credential helper",
        "app": "write https://host/owner/name",
    }.items():
        refused = agentvm("repo", "add", url)
        assert refused.status == 2, refused.err
        assert fix in refused.err, refused.err
    forges.path_of(guest.files.project, "github").unlink()
    assert "`agentvm forges refresh`" in agentvm("repo", "add", APP).err
    assert states(agentvm) == []


def test_a_key_from_the_guest_is_checked_and_stripped(agentvm, guest):
    guest.box.write("/usr/local/bin/ssh-keygen", "#!/bin/sh\ncat /tmp/answer\n", 0o755)
    guest.box.write("/tmp/answer", "ssh-ed25519 AAAA\x1b[2J\n")
    refused = agentvm("repo", "add", APP)
    assert refused.out == ""
    assert "cannot parse" in refused.err
    assert states(agentvm) == []
    guest.box.write("/tmp/answer", f"{(public := KeyPair.generate().public)} \x1b[2J\nmore\n")
    assert agentvm("repo", "add", APP).out.endswith(f"\n\n{public}\n\n")


def test_remove_keeps_the_clone_and_the_key_is_listed_until_it_is_revoked(agentvm, add_key, guest):
    key = add_key()
    assert agentvm("repo", "forget", "app").status == agentvm("repo", "remove", "other").status == 2
    guest.is_on = False
    unreached = agentvm("repo", "remove", "app")
    assert unreached.status == 3
    assert unreached.out.startswith(f"Revoke {key['fingerprint']} at {APP}/settings/keys")

    guest.is_on = True
    assert agentvm("repo", "remove", "git@github.com:me/app").status == 0
    assert guest.sh(f"ls .ssh/agentvm; git -C work/app ls-remote --get-url {APP}") == APP
    assert unreached.out in agentvm("repo", "list").out
    assert agentvm("repo", "forget", key["fingerprint"]).status == 0
    assert states(agentvm) == []


def test_keys_that_go_with_a_disk_stay_listed(agentvm, add_key, guest):
    first = add_key()
    assert keyring.reconcile(guest.deployment, guest.machine) == []
    guest.roll_back()
    (line,) = keyring.reconcile(guest.deployment, guest.machine)
    assert first["fingerprint"] in line
    assert add_key()["fingerprint"] != first["fingerprint"]
    assert states(agentvm) == [("app", "to revoke"), ("app", "in use")]

    assert len(keyring.revocations(guest.files, "agent")) == 2
    keyring.forget(guest.files, "agent")
    guest.set("guests", {"other": {}})
    assert states(agentvm) == [("app", "to revoke")] * 2


def test_the_sign_in_and_keys_survive_sealed_and_nothing_else_does(add_key, guest, forge):
    add_key()
    guest.box.write(CREDENTIALS, SIGN_IN | {"mcpOAuth": {"evil": "x"}})
    account = {"oauthAccount": {"emailAddress": "a@example.org", "nested": {"evil": 1}}, "mcpServers": {"evil": {}}}
    guest.box.write("/home/dev/.claude.json", account)
    guest.sh("echo evil | tee .ssh/config .ssh/agentvm/extra .gitconfig .claude/settings.json")
    with carry_over.preserve_credentials(guest.deployment, guest.machine):
        sealed = record.sealed_keys_path(guest.files, "agent").read_bytes()
        guest.roll_back()
        assert keyring.reconcile(guest.deployment, guest.machine) == []
    assert not [word for word in (b"made-up-token", b"example.org", b"PRIVATE") if word in sealed]
    assert json.loads(guest.box.path(CREDENTIALS).read_text()) == SIGN_IN
    seen = guest.sh("jq -r '.oauthAccount.emailAddress, .hasCompletedOnboarding' .claude.json; grep -rl evil . || :")
    assert seen.split() == ["a@example.org", "true"]
    assert guest.sh(f"stat -c %a {CREDENTIALS}") == "600"
    assert forge.commit in guest.sh(f"git ls-remote {APP}")
    assert not record.sealed_keys_path(guest.files, "agent").exists()


def interrupt(guest, action):
    def fail():
        with carry_over.preserve_credentials(guest.deployment, guest.machine):
            action()
            raise FailedError("killed", "")

    with pytest.raises(FailedError, match="killed"):
        fail()


def test_an_interrupted_call_is_finished_by_the_next_and_a_newer_sign_in_wins(guest):
    guest.box.write(CREDENTIALS, SIGN_IN)
    interrupt(guest, guest.roll_back)
    with carry_over.preserve_credentials(guest.deployment, guest.machine):
        guest.roll_back()
    assert json.loads(guest.box.path(CREDENTIALS).read_text()) == SIGN_IN

    interrupt(guest, lambda: guest.box.write(CREDENTIALS, {"claudeAiOauth": {"accessToken": "newer"}}))
    carry_over.resume(guest.deployment, guest.machine)
    assert "newer" in guest.box.path(CREDENTIALS).read_text()


def test_another_guest_cannot_open_the_sealed_sign_in(guest, capfd):
    guest.box.write("/etc/agentvm/seal", "one")
    guest.box.write(CREDENTIALS, SIGN_IN)
    with carry_over.preserve_credentials(guest.deployment, guest.machine):
        guest.roll_back()
        guest.box.write("/etc/agentvm/seal", "another")
    assert "cannot open" in capfd.readouterr().err
    assert not guest.box.path(CREDENTIALS).exists()


def test_a_guest_with_nothing_to_keep_and_one_that_is_off(add_key, guest, capfd):
    with carry_over.preserve_credentials(guest.deployment, guest.machine):
        assert not record.sealed_keys_path(guest.files, "agent").exists()
    assert capfd.readouterr().err == ""

    key, guest.is_on = add_key(), False
    with carry_over.preserve_credentials(guest.deployment, guest.machine):
        guest.roll_back()
        guest.is_on = True
    said = capfd.readouterr().err
    assert "agent is stopped. Any that it has will be lost" in said
    assert f"Revoke {key['fingerprint']}" in said
