import pytest

from agentvm.engine.notation import Inputs
from agentvm.guest.configure import Settings
from agentvm.guest.guardrails import guardrail_files
from agentvm.spec.machine import guest_machine
from tests.support.stacks import isolated, lan, local_text, read, refusal

KEY = "guests.agent.mcp"


@pytest.mark.parametrize(
    "written",
    [
        {"command": ["npx", "@a/b", "--port", 80, "two words"]},
        {"command": "npx @a/b --port 80 'two words'", "env": None},
        {"type": "stdio", "command": "npx", "args": ["@a/b", "--port", 80, "two words"], "env": {}},
    ],
)
def test_a_command_is_read_as_people_write_it(written):
    server = isolated({f"{KEY}.own": written}).guests["agent"].mcp["own"]
    assert server.arguments == ["npx", "@a/b", "--port", "80", "two words"]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (["own"], "mcp: is not a set of servers"),
        ({"mcpServers": {"own": {"command": "a"}}}, "directly under `mcp`"),
        ({f"s{number}": {"command": "a"} for number in range(33)}, "has 33 servers"),
        ({"a b": {"command": "a"}}, "cannot name a server"),
        ({"a__b": {"command": "a"}}, "cannot name a server"),
        ({"own": None}, "mcp.own: is not a set of keys"),
        ({"own": {}}, "mcp.own: needs either `command` or `url`"),
        ({"own": {"command": [""]}}, "needs either"),
        ({"own": {"command": "a", "url": "https://pypi.org"}}, "needs either"),
        ({"own": {"comand": "a"}}, "'comand' is not a key"),
        ({"own": {"command": "a 'b"}}, "mcp.own.command: has an unclosed quote"),
        ({"own": {"command": "cd a && b"}}, "no shell runs it"),
        ({"own": {"command": ["a", "b\nc"]}}, "is not one line"),
        ({"own": {"command": ["a", ["b"]]}}, "more than one value"),
        ({"own": {"command": "a", "headers": {"A": "b"}}}, "`headers` has no effect"),
        ({"own": {"command": "a", "type": "sse"}}, "does not go with `command`"),
        ({"own": {"command": "a", "env": ["A=b"]}}, "mcp.own.env: is not a set"),
        ({"own": {"command": "a", "env": {"A-B": "c"}}}, "cannot name a variable"),
        ({"own": {"url": "https://pypi.org", "env": {"A": "b"}}}, "`env` has no effect"),
        ({"own": {"url": "pypi.org/mcp"}}, "is not a server's URL"),
        ({"own": {"url": "https://${HOST}/mcp"}}, "is not a server's URL"),
        ({"own": {"url": "https://pypi.org:99999/"}}, "is not a server's URL"),
    ],
)
def test_a_bad_server_is_refused(written, message):
    assert message in refusal(isolated, {KEY: written})


@pytest.mark.parametrize(
    "written",
    [
        {"command": "a", "env": {"TOKEN": "ghp_hunter2" + "a" * 30}},
        {"command": ["a", "--token=ghp_hunter2" + "a" * 30]},
        {"url": "https://pypi.org", "headers": {"authorization": "Bearer hunter2"}},
        {"url": "https://me:hunter2@pypi.org"},
    ],
)
def test_a_secret_is_refused_and_not_repeated(written):
    assert "hunter2" not in refusal(isolated, {f"{KEY}.own": written})


@pytest.mark.parametrize(
    ("stack", "keys", "url", "fix"),
    [
        (isolated, {}, "https://mcp.example.org/", "add mcp.example.org to its `allow`"),
        (isolated, {"allow": [".example.org"]}, "https://MCP.example.org/", None),
        (isolated, {"egress": "internet"}, "https://mcp.example.org/", None),
        (isolated, {"egress": "internet"}, "https://mcp.example.org:8443/", "on port 443"),
        (isolated, {"egress": "none"}, "https://mcp.example.org/", "change `egress`"),
        (isolated, {"egress": "none"}, "http://localhost:3000/mcp", None),
        (isolated, {}, "http://192.168.1.30:3000/", 'add "192.168.1.30:3000" to its `holes`'),
        (isolated, {"holes": ["192.168.1.30:3000"]}, "http://192.168.1.30:3000/", None),
        (lan, {}, "https://mcp.example.org/", None),
        (lan, {}, "http://mcp.example.org/", "on port 443"),
        (lan, {}, "https://192.168.1.30/", "needs `topology: isolated`"),
    ],
)
def test_a_url_has_to_be_within_the_guests_reach(stack, keys, url, fix):
    changes = {f"guests.agent.{key}": value for key, value in keys.items()} | {f"{KEY}.own": {"url": url}}
    if fix:
        assert fix in refusal(stack, changes)
    else:
        assert stack(changes).guests["agent"].mcp["own"].url == url


@pytest.mark.parametrize("word", ["3.10", "1.", ".5", "+1", "True"])
def test_an_argument_that_pulumi_would_respell_needs_quotes(word):
    text = local_text("  agentvm:guests: {agent: {mcp: {own: {command: [run, WORD]}}}}")
    assert "put it in quotes" in refusal(read, text.replace("WORD", word))
    assert read(text.replace("WORD", f"'{word}'")).guests["agent"].mcp["own"].arguments == ["run", word]


def test_servers_survive_pulumis_notation_in_any_order():
    class Step(Inputs):
        settings: Settings

    servers = {
        "text": {"command": ["a", "", '"b', "a", " c "], "env": {"text": "x", "EMPTY": None, "names": "y"}},
        "remote": {"url": "https://pypi.org/mcp", "type": "sse", "headers": {"Authorization": "Bearer ${A}"}},
    }
    settings = Settings.for_guest(isolated({KEY: servers}), "agent")
    stored = Step(settings=settings).encode()
    stored["settings"]["mcp"] = dict(reversed(stored["settings"]["mcp"].items()))
    restored = Step.model_validate(stored).settings
    assert restored == settings
    machine = guest_machine(isolated({}), "agent")
    before, after = (guardrail_files(each.agents, each.for_agents(machine)) for each in (settings, restored))
    assert before == after
