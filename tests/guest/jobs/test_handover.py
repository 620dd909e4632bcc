"""What a job is given of dev's."""

import base64
import json
import time

import pytest

from tests.guest.jobs.machine import step

CREDENTIALS = ".claude/.credentials.json"
SIGN_INS = (".claude.json.backup", ".codex/auth.json", ".local/share/opencode/opencode.db-wal")
LIST = r"-type f -printf '%s %C@ %p\0'"


def sign_in(token, seconds):
    """Return a script that stores a sign-in which lasts that long."""
    tokens = {"accessToken": token, "refreshToken": "works-once", "expiresAt": int(time.time() + seconds) * 1000}
    return f"mkdir -p ~/.claude; echo '{json.dumps({'claudeAiOauth': tokens})}' >~/{CREDENTIALS}"


@pytest.fixture(scope="module")
def seen(machine):
    machine.dev("mkdir -p .local/state/agentvm .ssh/agentvm; echo pristine | tee template set-up changed .dotfile")
    machine.root(f"cd /home/dev; find template changed {LIST} >/etc/agentvm/template-home")
    machine.dev("echo own-key >.ssh/agentvm/own; echo other-key >.ssh/agentvm/other")
    machine.dev(f"mkdir -p .codex .local/share/opencode; echo signed-in | tee {' '.join(SIGN_INS)}")
    machine.dev(f"find set-up .ssh {' '.join(SIGN_INS)} {LIST} >.local/state/agentvm/set-up")
    dotfile = {"content": base64.b64encode(b"pristine").decode(), "executable": False}
    machine.write("/etc/agentvm/home/copies.json", json.dumps({".dotfile": dotfile}))
    machine.dev("echo poisoned | tee changed .dotfile new")
    machine.dev(sign_in("lent", 3600))
    machine.root("cd /run/agentvm-variables; printf a-made-up-secret >TOKEN; echo 1 >.stamp")
    machine.root("cd /run/agentvm-variables; chgrp dev TOKEN; chmod 0640 TOKEN")
    files = {
        name: f"cat ~/{name}" for name in ("template", "set-up", "changed", ".dotfile", "new", CREDENTIALS, *SIGN_INS)
    }
    others = {"keys": "cat ~/.ssh/agentvm/*", "secret": "echo $TOKEN", "reversed": "rev <<<$TOKEN"}
    return machine.ask(files | others, keys=["own"], renewal=step("claude", "touch ~/renewed"))[1]


@pytest.mark.parametrize("name", ["template", "set-up", ".dotfile"])
def test_it_gets_what_the_owner_installed(seen, name):
    assert seen[name] == "pristine"


@pytest.mark.parametrize("name", ["changed", "new"])
def test_it_gets_nothing_that_dev_wrote_since(seen, name):
    assert seen[name] == ""


@pytest.mark.parametrize("name", SIGN_INS)
def test_it_gets_no_sign_in_that_the_set_up_left(seen, name):
    assert seen[name] == ""


def test_it_gets_only_its_own_deploy_key(seen):
    assert seen["keys"] == "own-key"


def test_it_gets_the_guests_secrets_which_its_log_masks(seen):
    assert seen["reversed"][::-1] == "a-made-up-secret"
    assert set(seen["secret"]) == {"*"}


def test_it_gets_the_sign_in_without_the_refresh_token(machine, seen):
    assert "lent" in seen[CREDENTIALS]
    assert "works-once" not in seen[CREDENTIALS]
    assert not machine.path("/home/dev/renewed").exists()


def test_dev_renews_a_sign_in_that_is_about_to_expire(machine):
    machine.dev(sign_in("old", 60))
    job = machine.work(f"cat ~/{CREDENTIALS}", renewal=step("claude", sign_in("new", 3600)))
    lent = json.loads(machine.log(job))["claudeAiOauth"]
    assert lent["accessToken"] == "new"
    assert lent["refreshToken"] is None
    assert "works-once" in machine.dev(f"cat {CREDENTIALS}")


def test_a_job_with_a_credential_of_its_own_gets_no_sign_in(machine, seen):
    assert machine.log(machine.work(f"test -e ~/{CREDENTIALS} || echo none")) == "none"
