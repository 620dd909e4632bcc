import json
import tomllib
from dataclasses import replace

import pytest

from agentvm.agents import AGENTS
from agentvm.agents.agent import GuestView, Server, Task
from agentvm.agents.codex import settings
from agentvm.errors import FailedError, InputError

CODEX = AGENTS["codex"]
GUEST = GuestView("agent", "http://relay.example", keys=["openai"])
KEYLESS = replace(GUEST, keys=["anthropic"])


def table(guest, name):
    return tomllib.loads(CODEX.managed_files(guest)[f"/etc/codex/{name}.toml"].decode())


@pytest.mark.parametrize(
    ("guest", "task", "fix"),
    [
        (GUEST, {"max_turns": 5}, "--max-turns none"),
        (GUEST, {"max_cost": 1}, "--max-cost none"),
        (KEYLESS, {}, "--env"),
    ],
)
def test_a_run_that_it_cannot_do_as_asked_is_refused(guest, task, fix):
    CODEX.require_possible(guest, Task("go", "1", passed=["CODEX_API_KEY"]))
    with pytest.raises(InputError) as refused:
        CODEX.require_possible(guest, Task("go", "1", **task))
    assert fix in refused.value.fix


def test_a_guest_without_the_key_is_not_sent_to_the_relay():
    assert any(GUEST.relay.encode() in content for content in CODEX.managed_files(GUEST).values())
    assert not any(GUEST.relay.encode() in content for content in CODEX.managed_files(KEYLESS).values())


def test_the_owners_text_stays_text():
    text = '"""\n[features]\nhooks = false\n\\'
    assert table(replace(GUEST, instructions=text), "requirements")["additional_developer_instructions"] == text


def test_the_files_do_not_depend_on_the_order_of_a_map():
    def files(order):
        server = Server((), {}, "https://a.example", dict.fromkeys(order, "text"), "http")
        return CODEX.managed_files(replace(GUEST, servers=dict.fromkeys(order, server)))

    assert files("ab") == files("ba")


def test_a_server_that_it_cannot_use_is_left_out():
    usable = Server((), {}, "https://a.example", {"Authorization": "Bearer ${KEY}"}, "http")
    servers = {"usable": usable, "sse": replace(usable, transport="sse")}
    servers["url"] = replace(usable, url="https://a.example/${KEY}")
    servers["header"] = replace(usable, headers={"Authorization": "Token ${KEY}"})
    assert list(table(replace(GUEST, servers=servers), "managed_config")["mcp_servers"]) == ["usable"]


@pytest.mark.parametrize("text", [b"", b"\xff", b"hooks = 1", b"hooks.PreToolUse = []"])
def test_preparing_refuses_requirements_without_the_guard(text):
    with pytest.raises(FailedError, match="would not call the guard"):
        CODEX.prepare(GUEST, (), lambda _: text)


def test_preparing_reports_a_refused_key_and_removes_its_scratch_home():
    failed = {"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}
    answers = {"cat": CODEX.managed_files(GUEST)[settings.REQUIREMENTS_FILE], "codex": json.dumps(failed).encode()}
    asked = {}

    def ask(command):
        asked[command.arguments[0]] = command
        return answers.get(command.arguments[0], b"")

    with pytest.raises(FailedError, match="cannot authenticate"):
        CODEX.prepare(GUEST, (), ask)
    assert asked["rm"].arguments[-1] == asked["codex"].variables["CODEX_HOME"]
