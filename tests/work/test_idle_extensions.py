import json

import pytest

from agentvm.operations import up
from agentvm.operations.consent import Consent
from agentvm.work import idle_extensions
from tests.support import stacks

HOOKS = json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}})


def stack(**keys):
    changes = {f"guests.agent.{key}": value for key, value in keys.items()}
    return stacks.isolated({"template.agents": "claude, codex, opencode", **changes})


@pytest.mark.parametrize(
    ("path", "content", "found"),
    [
        (".claude/settings.json", HOOKS, ["the Stop hooks"]),
        (".claude/settings.json", '{"statusLine": {"command": "a"}, "hooks": {"Stop": []}}', ["the status line"]),
        (
            ".claude/settings.local.json",
            '{"enabledPlugins": {"a@b": true, "off@b": false}}',
            ["the hooks and servers of the plugin a@b"],
        ),
        (
            ".mcp.json",
            '{"mcpServers": {"declared": {"url": "a"}, "a\\u001b": {"url": "a"}}}',
            ["the MCP server a\\x1b"],
        ),
        (".claude/commands/a/b.md", "Status: !`git status`", ["the `!` lines"]),
        (
            ".claude/skills/a/SKILL.md",
            "---\nname: a\nhooks:\n  Stop: []\n---\n```!\nls\n```",
            ["the hooks", "the `!` lines"],
        ),
        (".claude/agents/a.md", "---\nmcpServers: [a]\n---\n", ["the MCP servers"]),
        (".claude/commands/a.md", "Never!`rm`\nhooks: none", []),
        (".codex/hooks.json", HOOKS, ["the hooks"]),
        (".opencode/plugin/a.js", "", ["the code"]),
        ("opencode.jsonc", "{}", ["the settings"]),
        ("docs/a.md", "!`ls`", []),
        (".claude/settings.json", '{"model": "opus", "hooks": 3}', []),
        (".mcp.json", "[" * 100_000, []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_found(path, content, found):
    declared = stack(mcp={"declared": {"command": "a"}})
    assert idle_extensions.find({path: content.encode()}, declared, "agent") == [f"{each} in {path}" for each in found]


def test_home_is_named_once_until_what_it_names_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    files = stacks.project(tmp_path / "project", lab=stacks.text(stacks.ISOLATED)).stack("lab")
    (settings := tmp_path / "project/settings.json").write_text(HOOKS)

    def notice(**keys):
        return idle_extensions.of_home(files, stack(home=["settings.json -> ~/.claude/settings.json"], **keys), "agent")

    assert notice() == [
        "These will not run in agent, as its extensions are off:",
        "  the Stop hooks in ~/.claude/settings.json",
        "To let them run, set `guests.agent.extensions: true` and run `agentvm up`.",
    ]
    settings.write_text(HOOKS.replace("true", "false"))
    assert notice() == []
    settings.write_text(HOOKS.replace("Stop", "SessionStart"))
    assert "SessionStart" in notice()[1]
    assert notice(extensions=True) == []
    assert "SessionStart" in notice()[1]


def test_up_gives_the_notice_once(lab, monkeypatch, capfd):
    monkeypatch.setattr(up.setup, "prepare", lambda _: None)
    monkeypatch.setattr(up, "_apply_stack_file", lambda *_, **__: None)
    (lab.root / "settings.json").write_text(HOOKS)
    lab.guests["agent"]["home"] = ["settings.json -> ~/.claude/settings.json"]
    lab.save()
    for _ in range(2):
        up.up(lab.files, Consent())
    assert capfd.readouterr().err.count("the Stop hooks in ~/.claude/settings.json") == 1


@pytest.mark.system
def test_push_names_what_it_sent_once(desk):
    (desk.app / ".claude/commands").mkdir(parents=True)
    (desk.app / ".claude/settings.json").write_text(HOOKS)
    assert "will not run" not in desk.cli("push", desk.app).err
    first = desk.cli("push", desk.app / ".claude", "--dirty", "--json")
    assert "the Stop hooks in .claude/settings.json" in first.err
    assert json.loads(first.out)["guest"] == "agent"
    desk.git("add . && git commit -qm hooks")
    assert "will not run" not in desk.cli("push", desk.app).err
    for number in range(8):
        (desk.app / f".claude/commands/{number}.md").write_text("!`ls`")
    desk.git("add . && git commit -qm commands")
    assert "and 3 more" in desk.cli("push", desk.app).err
