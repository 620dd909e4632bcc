from pathlib import Path

import pytest

from agentvm.guard import hook, removal
from agentvm.guard.denial import DeniedError


def read_cases(name):
    rule = None
    for line in Path(__file__).with_name(name).read_text().splitlines()[1:]:
        if line.strip("[]").isalpha() and line.startswith("["):
            rule = line.strip("[]")
        else:
            yield pytest.param(line.replace("␤", "\n"), rule, id=line)


def denying_rule(work, tool, allow_sudo=False, **arguments):
    try:
        hook.check_tool_call(tool, arguments, str(work), allow_sudo=allow_sudo)
    except DeniedError as denial:
        return denial.rule
    return None


@pytest.mark.parametrize(("command", "rule"), [*read_cases("denied.txt"), *read_cases("allowed.txt")])
def test_commands(work, command, rule):
    assert denying_rule(work, "Bash", command=command) == rule


@pytest.mark.parametrize("separator", [" && ", "; ", " | ", "\n"])
def test_a_long_chain_is_read_to_its_end(work, separator):
    chain = separator.join(["true"] * 2000)
    assert denying_rule(work, "Bash", command=chain) is None
    assert denying_rule(work, "Bash", command=f"{chain}{separator}git push -f") == "git"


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
def test_other_rules_still_apply_when_sudo_is_allowed(work, command, rule):
    assert denying_rule(work, "Bash", allow_sudo=True, command=command) == rule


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
        ("PowerShell", {"command": "Get-ChildItem"}, "unchecked"),
        ("Read", {"file_path": "~/.ssh/id_ed25519.pub"}, None),
        ("Edit", {"file_path": "~/.ssh/id_ed25519.pub"}, "credentials"),
        ("mcp__files__read_file", {"path": ".env"}, "credentials"),
        ("mcp__files__write_file", {"path": ".mcp.json"}, "settings"),
        ("Agent", {"prompt": "sudo cat .env"}, None),
        ("Bash", {"command": "true", "dangerouslyDisableSandbox": True}, "sandbox"),
        ("Bash", {"command": "true", "dangerouslyDisableSandbox": False}, None),
        ("Bash", {"command": ["true"]}, "unchecked"),
        ("Bash", {"command": "true " * hook.MAX_COMMAND_LENGTH}, "unchecked"),
    ],
)
def test_tools(work, tool, arguments, rule):
    assert denying_rule(work, tool, **arguments) == rule


def test_a_relocated_claude_directory_is_protected(work, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(work / "moved"))
    assert denying_rule(work, "Read", file_path="moved/.credentials.json") == "credentials"
    assert denying_rule(work, "Write", file_path="moved/settings.json") == "settings"


@pytest.mark.parametrize(
    ("variable", "secret"),
    [("XDG_STATE_HOME", "agentvm/projects/0/passphrase"), ("PULUMI_HOME", "credentials.json")],
)
def test_relocated_agentvm_and_pulumi_secrets_are_protected(work, monkeypatch, variable, secret):
    monkeypatch.setenv(variable, str(work / "moved"))
    assert denying_rule(work, "Read", file_path=f"moved/{secret}") == "credentials"


def test_the_project_is_kept_even_in_a_temporary_directory(work, tmp_path):
    for name in ("project", "clone"):
        (tmp_path / name / ".git").mkdir(parents=True)
    assert denying_rule(tmp_path / "project", "Bash", command="rm -rf .") == "git"
    assert denying_rule(tmp_path / "project", "Bash", command=f"rm -rf {tmp_path}") == "git"
    assert denying_rule(tmp_path / "project", "Bash", command="rm -rf .git/objects") == "git"
    assert denying_rule(tmp_path / "project", "Bash", command="rm -rf ../clone") is None


def test_a_directory_that_is_too_large_to_search_is_not_deleted(work, monkeypatch):
    monkeypatch.setattr(removal, "MAX_SEARCHED_ENTRIES", 0)
    assert denying_rule(work, "Bash", command="rm -rf ~/downloads") == "unchecked"
    assert denying_rule(work, "Bash", command="rm -rf src") is None


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("echo $SHOP_API_KEY", "credentials"),
        ("env | grep -i shop", "credentials"),
        ("printenv | sort | grep API_KEY", "credentials"),
        ("env | grep SHOP | cut -d= -f1", None),
        ("env | grep ^SHOP_URL=", None),
        ("echo $SHOP_URL $UNSET_API_KEY", None),
    ],
)
def test_a_token_in_the_environment_is_not_printed(work, monkeypatch, command, rule):
    monkeypatch.setenv("SHOP_API_KEY", "made-up")
    monkeypatch.setenv("SHOP_URL", "https://shop.example")
    assert denying_rule(work, "Bash", command=command) == rule
