"""Secrets and `setup` under plain `pulumi`, with the real engine and the fake Proxmox. SSH is a stub."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from agentvm.engine import secret_store
from agentvm.guest import after_rollback, gateway_sync
from agentvm.operations import power
from tests.support.plugin_driver import Driver

pytestmark = pytest.mark.system

HERE = Path(__file__).parent
KEY, VALUE = "sk-ant-api03-made-up-for-the-tests", 'made-up "$x" # \N{SNOWMAN}\nline\n'


@pytest.fixture
def project(cli, pve, tmp_path, monkeypatch):
    project = Driver(tmp_path / "project", pve).enter(monkeypatch).isolate()
    project.guests["agent"] |= {"api_key": True, "secrets": {"TOKEN": "sentry"}, "setup": "true"}
    for name in ("gateway", "agent"):
        project.plant_guest(name=name, running=True)
    shutil.copy(HERE / "configuring_program.py", "__main__.py")
    Path("bin/ssh").rename("bin/ssh.next")
    shutil.copy(HERE / "ssh.sh", "bin/ssh")
    Path("bin/ssh").chmod(0o755)
    secret_store.write(project.engine, "anthropic_api_key", KEY)
    return project


def held(machine):
    return {path.name: path.read_text() for path in Path(f"{machine}.secrets").iterdir()}


def calls():
    made = Path("calls").read_text().splitlines()
    Path("calls").write_text("")
    return made


def files_with_secrets(project):
    places = (project.files.project.private(), project.root / "stacks", project.root / "home")
    paths = [*project.root.glob("*.tar"), *(path for place in places for path in place.rglob("*") if path.is_file())]
    return [path for path in paths if KEY.encode() in path.read_bytes() or b"made-up \\" in path.read_bytes()]


def test_plain_pulumi_delivers_secrets_after_an_upgrade_a_new_value_and_a_restart(project):
    assert "guests.agent.secrets.TOKEN: the secret sentry is not set" in project.up(succeeds=False)
    secret_store.write(project.engine, "sentry", VALUE)
    Path("as-released").touch()
    shown = project.up()
    Path("as-released").unlink()
    shown += project.pulumi("refresh", "--yes", "--skip-preview")
    assert KEY not in json.dumps(project.engine.state())
    shown += project.up("--diff")
    assert held("gateway") == {"anthropic_api_key": KEY}
    assert held("agent") == {"sentry": VALUE}
    assert calls()[:3] == ["secrets agent", "setup agent", "secrets gateway"]

    secret_store.write(project.engine, "sentry", "made-up again")
    Path("gateway.versions").unlink()
    shown += project.pulumi("preview", "--diff") + project.up("--diff")
    assert calls() == ["secrets gateway", "secrets agent"]
    assert held("agent") == {"sentry": "made-up again"}
    assert project.planned() == set()

    project.guests["agent"] |= {"api_key": False, "secrets": {}}
    project.save()
    project.up()
    assert held("gateway") == held("agent") == {}
    assert not any(text in shown for text in (KEY, "made-up again", "\N{SNOWMAN}"))
    assert files_with_secrets(project) == []


def test_a_failed_setup_is_shown_and_the_next_up_tries_again(project, monkeypatch):
    secret_store.write(project.engine, "sentry", VALUE)
    project.guests["agent"]["env"] = {"PYTHON": "to-do", "__X": "a\nb", "text": ""}
    project.save()
    monkeypatch.setattr(project, "save", lambda: None)  # It would put quotes around the number.
    project.files.file.write_text(project.files.file.read_text().replace("to-do", "3.10"))
    Path("broken-setup").touch()

    assert "no such tool" in project.up()
    Path("broken-setup").unlink()
    project.up()

    assert calls().count("setup agent") == 2
    assert Path("set-up").exists()
    with tarfile.open("agent.tar") as sent:
        env = [sent.extractfile(f"run/agentvm/variables/env/{name}").read() for name in ("PYTHON", "__X", "text")]
    assert env == [b"3.10", b"a\nb", b""]


def test_status_says_what_a_restart_took_and_start_gives_it_back(project, cli):
    gateway_sync.send_allow_lists(project.deployment())
    assert "the secret sentry is not set; run `agentvm secret set sentry`" in cli("status").out
    assert "agent runs without its secrets" in cli("start").err
    secret_store.write(project.engine, "sentry", VALUE)
    Path("gateway.versions").unlink()
    assert "its memory lacks the secret anthropic_api_key; run `agentvm start`" in cli("status").out

    assert cli("start").status == 0

    assert held("agent") == {"sentry": VALUE}
    assert json.loads(cli("status", "--json").out)["gateway"]["lacks"] == []


def test_after_a_rollback_memory_is_saved_before_the_secrets_and_setup_comes_last(project):
    secret_store.write(project.engine, "sentry", VALUE)
    deployment, machine = project.deployment(), project.machine()
    power.bring_up(deployment, [])
    after_rollback.reverted(deployment, machine, "older")

    power.bring_up(deployment, [machine], before_secrets=lambda _: Path("calls").write_text("memory saved\n"))

    assert calls() == ["memory saved", "secrets agent", "setup agent"]
