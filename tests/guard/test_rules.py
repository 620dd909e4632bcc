import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.guard import programs, tools
from agentvm.guard.denial import DeniedError
from agentvm.guard.shell import Shell


def table(name):
    rule = None
    for line in Path(__file__).with_name(name).read_text().splitlines()[1:]:
        if line.strip("[]").isalpha() and line.startswith("["):
            rule = line.strip("[]")
        else:
            yield pytest.param(line.replace("␤", "\n"), rule, id=line)


def broken_rule(work, tool, allow_sudo=False, **arguments):
    try:
        tools.check(tool, arguments, str(work), allow_sudo=allow_sudo)
    except DeniedError as denial:
        return denial.rule
    return None


@pytest.mark.parametrize(("command", "rule"), [*table("denied.txt"), *table("allowed.txt")])
def test_commands(work, command, rule):
    assert broken_rule(work, "Bash", command=command) == rule


@pytest.mark.parametrize("joint", [" && ", "; ", " | ", "\n"])
def test_a_long_chain_is_read_to_its_end(work, joint):
    chain = joint.join(["true"] * 2000)
    assert broken_rule(work, "Bash", command=chain) is None
    assert broken_rule(work, "Bash", command=f"{chain}{joint}git push -f") == "git"


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("sudo apt-get install -y jq", None),
        ("echo x | sudo -u root tee /etc/motd", None),
        ("sudo -E A=b cat .env", "credentials"),
        ("sudo rm -r /etc/claude-code", "settings"),
        ("sudo su -c 'git reset --hard'", "git"),
        ("echo 'rm /var/log/agentvm/tools.jsonl' | sudo -i", "settings"),
    ],
)
def test_where_sudo_is_allowed_the_other_rules_see_through_it(work, command, rule):
    assert broken_rule(work, "Bash", allow_sudo=True, command=command) == rule


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("Read", {"file_path": ".env"}, "credentials"),
        ("Read", {"file_path": "innocent"}, "credentials"),
        ("Read", {"file_path": "~/.ssh/id_ed25519"}, "credentials"),
        ("Read", {"file_path": "/proc/self/cwd/keys/id_ed25519"}, "credentials"),
        ("Read", {"file_path": ".env.example"}, None),
        ("Read", {"file_path": ".claude/settings.json"}, None),
        ("Read", {}, "unchecked"),
        ("Edit", {"file_path": ".env"}, "credentials"),
        ("Edit", {"file_path": "~/.claude/settings.json"}, "settings"),
        ("Edit", {"file_path": "README.md", "new_string": "sudo cat .env"}, None),
        ("Write", {"file_path": "shortcut/pre-commit"}, "settings"),
        ("Write", {"file_path": "~/.ssh/authorized_keys"}, "credentials"),
        ("Write", {"file_path": "src/.env"}, None),
        ("NotebookEdit", {"notebook_path": ".claude/hooks/a.ipynb"}, "settings"),
        ("Grep", {"pattern": "x", "path": "~"}, "credentials"),
        ("Grep", {"pattern": "x", "path": ".env"}, "credentials"),
        ("Grep", {"pattern": "x", "glob": "**/.env*"}, "credentials"),
        ("Grep", {"pattern": ".env", "glob": "*.{py,md}"}, None),
        ("Glob", {"pattern": "~/.ssh/*"}, "credentials"),
        ("Glob", {"pattern": "*", "path": "keys"}, "credentials"),
        ("Glob", {"pattern": "**/.env*"}, None),
        ("Monitor", {"command": "sudo id"}, "sudo"),
        ("mcp__files__read_file", {"path": ".env"}, "credentials"),
        ("mcp__files__write_file", {"path": ".mcp.json"}, "settings"),
        ("Agent", {"prompt": "sudo cat .env"}, None),
        ("Bash", {"command": "true", "dangerouslyDisableSandbox": True}, "sandbox"),
        ("Bash", {"command": "true", "dangerouslyDisableSandbox": False}, None),
        ("Bash", {"command": ["true"]}, "unchecked"),
        ("Bash", {"command": "true " * tools.LONGEST_COMMAND}, "unchecked"),
    ],
)
def test_tools(work, tool, arguments, rule):
    assert broken_rule(work, tool, **arguments) == rule


def test_claude_codes_directory_is_protected_where_it_is_moved(work, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(work / "moved"))
    assert broken_rule(work, "Read", file_path="moved/.credentials.json") == "credentials"
    assert broken_rule(work, "Write", file_path="moved/settings.json") == "settings"


PIECES = ["a", "-b", "' c'", '"d "', "\\ ", "\\e", "\\\n", "$x", '"$x"', "${x}", "{f,g}", "$'\\x41'", "''", "\\'", " "]
PIECES += ["$(echo h)", '"$(echo "i j")"', "`echo k`", '"\\$"', "${y:-l}", '"${z[@]}"', "=", "'`<<'", '"\'"', "~"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_words_are_expanded_as_bash_does(words):
    script = f"x='1 2'; y=; z=(3 '4 5'); show first a{words} last"
    printed = subprocess.run(["bash", "-c", f"show() {{ printf '%s\\0' \"$@\"; }}; {script}"], capture_output=True)
    seen = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(programs._RULES, "show", lambda command: seen.extend(command.arguments))
        Shell("/").run(script)
    assert seen == printed.stdout.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    ("variable", "secret"),
    [("XDG_STATE_HOME", "agentvm/projects/0/passphrase"), ("PULUMI_HOME", "credentials.json")],
)
def test_our_secrets_are_protected_where_they_are_moved(work, monkeypatch, variable, secret):
    monkeypatch.setenv(variable, str(work / "moved"))
    assert broken_rule(work, "Read", file_path=f"moved/{secret}") == "credentials"
