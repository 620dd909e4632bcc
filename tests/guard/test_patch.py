import io
import json

import pytest

from agentvm.guard import audit, hook
from agentvm.guard.denial import DeniedError


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def verdict(work, command, tool="apply_patch"):
    try:
        hook.check_tool_call(tool, {"command": command}, str(work))
    except DeniedError as denial:
        return denial.rule
    return "allowed"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["*** Add File: src/new.py", "+*** Add File: .mcp.json"], "allowed"),
        (["*** Update File: README.md", "*** Move to: docs/a b.md", "@@", "-a", "+b", "*** End of File"], "allowed"),
        (["*** Delete File: README.md"], "allowed"),
        (["*** Add File: ../.codex/worktrees/1/app/main.py", "+x"], "allowed"),
        (["*** Add File: ../.codex/worktrees/1/app/.codex/config.toml", "+x"], "settings"),
        (["*** Add File: fine", "+x", "*** Add File: .mcp.json", "+x"], "settings"),
        (["*** Delete File: .git/config"], "settings"),
        (["*** Update File: README.md", "*** Move to: .git/hooks/pre-commit", "@@", "+x"], "settings"),
        (["*** Update File: .env", "*** Move to: readable", "@@", "+x"], "credentials"),
        (["*** Update File: innocent", "@@", "+x"], "credentials"),
        (["*** Add File: shortcut/pre-commit", "+x"], "settings"),
        (["*** Add File: keys/../shortcut/pre-commit", "+x"], "settings"),
        (["*** Add File: ~/.ssh/authorized_keys", "+x"], "credentials"),
        (["\t\u00a0*** Add File: .mcp.json \u2003", "+x"], "settings"),
        (["*** Add File:.mcp.json\ufeff", "+x"], "settings"),
        (["*** Add File: .mcp\t.json", "+x"], "unchecked"),
        (["*** Add File: file:///etc/codex/config.toml", "+x"], "unchecked"),
        (["*** Add File: ", "+x"], "unchecked"),
        (["*** Add File: fine", "+x", "*** Copy to: .mcp.json"], "unchecked"),
        ([], "unchecked"),
    ],
)
@pytest.mark.parametrize("form", ["plain", "CRLF", "heredoc"])
def test_a_patch_is_judged_by_each_of_its_files(work, lines, expected, form):
    text = patch(*lines)
    forms = {"plain": text, "CRLF": text.replace("\n", "\r\n"), "heredoc": f"\n<<'EOF'\n{text}\nEOF\n"}
    assert verdict(work, forms[form]) == expected


@pytest.mark.parametrize("command", [None, ["apply_patch"], "", "--- a/.mcp.json\n+++ b/.mcp.json\n"])
def test_what_is_no_patch_is_refused(work, command):
    assert verdict(work, command) == "unchecked"


@pytest.mark.parametrize(
    "command",
    ["apply_patch <<'E'\n{}\nE", "applypatch '{}'", "echo '{}' | apply_patch", "echo '{}' >p; env apply_patch <p"],
)
def test_a_patch_through_the_shell_is_judged_in_its_directory(work, command):
    command = command.format(patch("*** Add File: hooks/pre-commit", "+x"))
    assert verdict(work, f"cd src; {command}", "Bash") == "allowed"
    assert verdict(work, f"cd .git; {command}", "Bash") == "settings"


def test_a_patch_that_a_program_makes_is_refused(work):
    assert verdict(work, "./generate | apply_patch", "Bash") == "unchecked"


@pytest.mark.parametrize(
    "path",
    [
        *(".codex/config.toml", "~/.codex/.env", "/etc/codex/requirements.toml", ".opencode/plugins/a.js"),
        *("opencode.json", "sub/opencode.jsonc", "~/.config/opencode/plugins/a.js", "/etc/opencode/opencode.json"),
    ],
)
def test_each_agents_settings_are_protected(work, path):
    assert verdict(work, patch(f"*** Add File: {path}", "+x")) == "settings"
    assert verdict(work, f"echo x > {path}", "Bash") == "settings"


def test_the_log_has_a_patchs_paths_and_not_its_text(work, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    text = patch("*** Update File: a", "*** Move to: b", "@@", "+private words")
    call = {"tool_name": "apply_patch", "tool_input": {"command": text}, "cwd": str(work)}
    monkeypatch.setattr("sys.stdin", io.StringIO(json.dumps(call)))
    assert hook.main([]) == 0
    assert json.loads(audit.log_path().read_text())["input"] == {"file_path": "a, b", "paths": ["a", "b"]}
