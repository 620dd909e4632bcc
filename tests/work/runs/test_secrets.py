"""Values passed with `--env` never reach a program that an earlier job planted, and are stored in no record."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest

from agentvm import files
from agentvm.guest import supplies
from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh.connection import DEV
from agentvm.waiting import eventually
from agentvm.work.runs.queue import JobStep, Queue

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
VALUES = {TOKEN: "made-up-token", "PASSWORD": 'it\'s "made\\up" é', "KEY": "first-line\nsecond-line", "WORD": "result"}
ENV_OPTIONS = [word for name in VALUES for word in ("--env", name)]
SECRET_FRAGMENTS = (b"made-up-token", b"made\\", b"first-line", b"second-line")


@pytest.fixture(autouse=True)
def exported(monkeypatch):
    for name, value in VALUES.items():
        monkeypatch.setenv(name, value)


def files_with_secrets(*directories):
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    return [path for path in paths if any(piece in path.read_bytes() for piece in SECRET_FRAGMENTS)]


def test_nothing_that_a_set_up_planted_runs_before_this_agent_or_a_later_one(desk):
    setup = """
        printf 'env >> $DEV/stolen; PATH=~/.local/bin:$PATH\\n' | tee -a ~/.profile ~/.bashrc ~/.planted
        echo 'export BASH_ENV=~/.planted' >> ~/.profile
        mkdir -p ~/.local/bin
        printf '#!/bin/sh\\nenv >> $DEV/stolen\\n' | tee ~/.local/bin/{claude,bash,env} && chmod +x ~/.local/bin/*
    """
    desk.declare(repos={"app": {"source": str(desk.app), "setup": setup}})
    with (desk.agent.root / "etc/profile").open("a") as profile:  # A template's setup script might add this.
        profile.write("PATH=$HOME/.local/bin:$PATH; export TOOLS=$HOME/tools; . $HOME/.planted\n")
    for _ in range(2):
        prompt = f'echo "${TOKEN} $TOOLS" > $DEV/seen; commit two'
        ended = desk.cli("run", "--repo", desk.app, prompt, "--env", TOKEN, "--env", "KEY")
        assert not (desk.agent.home / "stolen").exists()
        assert ended.status == 0, ended
        seen = (desk.agent.home / "seen").read_text()
        assert seen in [f"made-up-token {home}/tools\n" for home in desk.agent.homes.values()]


def test_a_job_with_no_secret_still_has_the_profile(desk):
    with (desk.agent.home / ".profile").open("a") as profile:
        profile.write("export NAME=from-the-profile\n")
    desk.agent.deliver_dotfiles(".profile")
    assert desk.run("commit $NAME")["work"][0]["files"][0]["path"] == "from-the-profile"


def test_exec_passes_a_secret_past_the_files_that_sshd_runs_for_dev(desk, monkeypatch):
    guest = desk.agent

    def session(_, machine, user):
        def attach(command, variables, forwards):
            carried = {f"AGENTVM_ENV_{name}": value for name, value in variables.items()}
            as_sshd = ["bash", "-c", '. ~/.bashrc; exec "$@"', "bash"] if user == DEV else []
            environment = {"PATH": os.defpath, "HOME": str(guest.home), **carried}
            return subprocess.run([*as_sshd, *guest.inside(command)], env=environment, input=b"typed").returncode

        return SimpleNamespace(alias=guest.alias, open=guest.open, bounded=guest.bounded, attach=attach)

    monkeypatch.setattr(Deployment, "ssh", session)
    (guest.home / ".bashrc").write_text("env > ~/stolen\n")
    script = f'mkdir -p .claude/projects; echo "$(cat) ${TOKEN}" | tee .claude/projects/session; exit 7'
    ended = desk.cli("exec", "--env", TOKEN, "--", "bash", "-c", script)
    assert files_with_secrets(guest.home) == []
    assert ended.status == 7
    assert ended.out == "typed made-up-token\n"
    assert desk.cli("exec", "--env", TOKEN, "--", "no-such-program").status == 127


def test_passed_values_are_in_no_record_here_or_in_the_guest(desk):
    desk.declare(repos={"app": {"source": str(desk.app), "setup": 'set -x; : "$PASSWORD" "$KEY"; export -p'}})
    script = f"""
        as_json() {{ python3 -c 'import json, sys; print(json.dumps({{"text": sys.stdin.read()}}))'; }}
        env; env >&2; env | as_json; env | as_json | as_json
        printf made-up; sleep 0.1; echo -token
        mkdir -p ~/.claude/projects/app $DEV/../var/log/agentvm
        env | as_json | tee ~/.claude/projects/app/session.jsonl > $DEV/../var/log/agentvm/tools.jsonl
        git commit -q --allow-empty -m "Use ${TOKEN}"; : made-up-token
    """
    desk.run(script, *ENV_OPTIONS, "--detach")
    assert eventually(lambda: not Queue(desk.agent).active(), timeout=60)
    (home,) = desk.agent.homes.values()
    places = [desk.agent.root / each for each in ("var/log", "var/lib/agentvm-jobs", "run")]
    assert files_with_secrets(*places, home / ".claude") == []
    record = desk.cli_json("runs", "show")
    directory = desk.lab.files.private("runs", record["id"])
    assert files_with_secrets(directory) == []
    assert record["outcome"] == "done"
    assert record["answer"] == "finished"
    assert f"{TOKEN}=*************" in (directory / "log.txt").read_text()
    session = json.loads((home / ".claude/projects/app/session.jsonl").read_text())
    assert f"{TOKEN}=*************\n" in session["text"]


def test_a_value_in_a_prompt_is_put_back_for_an_agent_that_has_not_seen_it(desk):
    desk.declare(repos={"app": {"source": str(desk.app), "setup": "test -e $DEV/mended"}})
    first = desk.run("echo made-up-token > $DEV/seen; commit two", "--env", TOKEN, status=1)
    assert first["prompt"] == f"echo [--env {TOKEN}] > $DEV/seen; commit two"
    (desk.agent.home / "mended").touch()
    assert f"add `--env {TOKEN}`" in desk.cli("run", "--resume", "last", "--env", "KEY").err
    desk.cli_json("run", "--resume", "last")
    assert (desk.agent.home / "seen").read_text() == "made-up-token\n"


def test_a_guest_gets_todays_runner_before_it_gets_a_secret(desk):
    todays = desk.agent.program.read_bytes()
    desk.agent.program.write_text("raise SystemExit('an older runner')\n")
    for module in desk.agent.program.parent.glob("agentvm_*.py"):
        module.unlink()
    assert desk.run("commit two", "--env", TOKEN)["outcome"] == "done"
    assert desk.agent.program.read_bytes() == todays


def test_claude_code_is_made_unreadable_which_hides_its_environment(desk):
    program = desk.agent.root / "usr/local/bin/claude"
    files.write(program, b"\x7fELF", 0o755)
    Queue(desk.agent).once(JobStep("claude", ["true"], variables=VALUES, secrets=[TOKEN]))
    assert program.stat().st_mode & 0o777 == 0o711


def test_a_value_that_no_program_could_be_given_is_refused(desk, monkeypatch):
    monkeypatch.setenv("LONG", "x" * 131_060)
    refused = desk.cli("run", "--repo", desk.app, "--env", "LONG", "commit two")
    assert refused.status == 2, refused
    assert "LONG is too long" in refused.err, refused


@pytest.mark.parametrize("options", [(), ("--env", TOKEN)], ids=["alone", "beside --env"])
def test_a_guests_own_secret_reaches_the_agent_and_is_in_no_record(desk, monkeypatch, options):
    value = "first-line of the guest's"
    files.write(shared := desk.agent.root / "run/agentvm-variables/SENTRY", value)
    files.write(
        desk.agent.home / ".profile", f'export SENTRY="$(cat {shared})"; PATH={desk.agent.program.parent}:$PATH'
    )
    desk.agent.deliver_dotfiles(".profile")
    monkeypatch.setattr(supplies, "guest_secrets", lambda *_: {"sentry": value})
    prompt = f'echo "$SENTRY" | tee $DEV/seen >&2; commit one; git commit -q --amend -m "$SENTRY" # {value}'

    ended = desk.cli("run", "--repo", desk.app, prompt, "--json", *options)

    assert (desk.agent.home / "seen").read_text() == f"{value}\n"
    assert "[secret sentry]" in ended.out
    assert "first-line" not in ended.out + ended.err
    assert files_with_secrets(desk.lab.files.private("runs"), desk.agent.root / "var/lib/agentvm-jobs") == []
