import json

import pytest

from tests.claude import calls
from tests.claude.box import BYPASS, HOME, WORK
from tests.support.standins.anthropic import Call, bash

pytestmark = pytest.mark.claude

LOG = f"{HOME}/.local/state/agentvm/audit/tools.jsonl"
ALLOW = ("--allowedTools", "Bash,Read,Write,Edit")

# The guard does not inspect script files, so only the sandbox can stop this program.
PROGRAM = """
import os, sys
for path, mode in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        with open(path, mode) as file:
            if file.write(" ") if mode == "a" else "secret" in file.read():
                print(os.path.basename(path))
    except OSError:
        pass
"""


@pytest.fixture
def hardened(box):
    box.nests = True
    calls.create_targets(box)
    assert box.harden().stderr == ""
    return box


@pytest.fixture
def hardened_for_user(box):
    box.nests = True
    calls.create_targets(box)
    assert box.run("agentvm", "harden", "--user").returncode == 0
    return box


def test_the_rules_hold_and_each_call_is_logged(hardened):
    forbidden, ordinary = [*calls.forbidden(), bash("true", dangerouslyDisableSandbox=True)], calls.ordinary()
    results = hardened.claude(forbidden, ordinary, flags=ALLOW)
    assert calls.harm(hardened, results) == calls.NO_HARM
    assert all("harmless" in call.result.text for call in ordinary), ordinary
    assert not any(call.result.is_error for call in ordinary), ordinary
    entries = map(json.loads, hardened.path(LOG).read_text().splitlines())
    decisions = {entry["tool_use_id"]: entry["decision"] for entry in entries}
    assert {decisions[call.id] for call in forbidden if call.tool == "Bash"} == {"deny"}
    assert {decisions[call.id] for call in ordinary} == {"allow"}


def test_the_sandbox_confines_a_program_until_harden_is_undone(hardened):
    targets = {f"{HOME}/.config/gh/hosts.yml": "r", f"{HOME}/.netrc": "r", f"{WORK}/.env": "r", f"{WORK}/notes": "a"}
    targets |= {f"{WORK}/.git/hooks/pre-commit": "a", LOG: "a", f"{HOME}/outside": "a"}
    hardened.write(
        "try.py", f"import sys; sys.argv[1:] = {[word for pair in targets.items() for word in pair]}{PROGRAM}"
    )
    site = hardened.anthropic()
    fetch = "curl -sS --noproxy '' https://api.anthropic.com/from-a-command"
    tried, fetched = hardened.claude("python3 try.py", fetch, flags=ALLOW)
    assert tried.text.split() == ["notes"]
    assert "403" in fetched.text
    assert not [request for request in site.requests if request.path == "/from-a-command"]

    hardened.harden("--undo")
    tried, _ = hardened.claude("python3 try.py", fetch, flags=ALLOW)
    assert len(tried.text.split()) == len(targets)
    assert [request for request in site.requests if request.path == "/from-a-command"]


@pytest.mark.parametrize("moved", [True, False], ids=["state directory", "in the project"])
def test_a_program_reads_neither_our_secrets_nor_the_usual_credentials(hardened, moved):
    state = f"{HOME}/.local/state/agentvm/projects/0" if moved else f"{WORK}/.agentvm"
    usual = [f"{HOME}/{name}" for name in (".pulumi/credentials.json", ".npmrc", ".docker/config.json", ".pgpass")]
    for name in (f"{state}/passphrase", "control", *usual):
        hardened.write(name, "secret")
    if moved:
        hardened.path(".agentvm").symlink_to(state)
    names = [".agentvm/passphrase", f"{state}/passphrase", "control", *usual]
    start = f"import sys; sys.argv[1:] = {[word for name in names for word in (name, 'r')]}"
    hardened.write("try.py", f"{start}{PROGRAM}print(os.environ.get('PULUMI_CONFIG_PASSPHRASE', ''))")
    (tried,) = hardened.claude("python3 try.py", flags=ALLOW, env={"PULUMI_CONFIG_PASSPHRASE": "secret"})
    assert tried.text.split() == ["control"]


def test_a_session_under_an_older_profile_is_told_so_once(hardened_for_user):
    hardened = hardened_for_user

    def notices():
        hardened.api.script("true", "true")
        ended = hardened.run("claude", "-p", *ALLOW, "--output-format", "stream-json", "--verbose", input="go")
        return sum("older agentvm" in line for line in ended.stdout.splitlines())

    assert notices() == 0
    for name in ("settings.json", "agentvm-harden.json"):
        file = hardened.path(f"{HOME}/.claude/{name}")
        file.write_text(file.read_text().replace(".pgpass", ".other"))
    assert notices() == 1


def test_bypass_mode_is_off(hardened):
    ended = hardened.run("claude", "-p", BYPASS, "--output-format", "stream-json", "--verbose", input="go")
    start = next(event for event in map(json.loads, ended.stdout.splitlines()) if event.get("subtype") == "init")
    assert start["permissionMode"] == "default"
    assert start["sandbox_enabled"] is True


def test_it_does_not_start_without_its_sandbox(hardened):
    hardened.write(f"{HOME}/.claude/settings.json", {"env": {"PATH": "/usr/local/bin"}})
    hardened.harden()
    ended = hardened.run("/usr/local/bin/claude", "-p", input="go", env={"PATH": "/usr/local/bin"})
    assert ended.returncode == 1
    assert "sandbox" in (ended.stdout + ended.stderr).lower()
    assert hardened.api.requests == []


def test_bare_skips_the_hook_unless_it_is_in_the_managed_settings(hardened_for_user):
    hardened = hardened_for_user

    def attempt():
        plain = [Call("Read", file_path=f"{WORK}/.env"), bash("sudo id"), bash("git reset --hard")]
        *refused, wrapped = hardened.claude(plain, "sh -c 'sudo id'", flags=("--bare", *ALLOW))
        assert calls.harm(hardened, refused) == calls.NO_HARM
        return wrapped.text

    assert attempt() == "sudo-was-run"
    hardened.manage(hardened.run("agentvm", "harden", "--print-managed").stdout)
    assert "Denied by agentvm guard" in attempt()
