"""Tests of the real Codex and the real OpenCode, with their managed files, calling models through the relay."""

import base64
import json
from dataclasses import dataclass

import pytest

from agentvm.agents import AGENTS, events
from agentvm.agents.agent import Launch, Task
from agentvm.agents.providers import ANTHROPIC, OPENAI, Provider
from agentvm.errors import FailedError
from tests.claude.box import WORK, Box
from tests.claude.guest import WITH_ENV, make_guest
from tests.claude.test_relay import PIXEL
from tests.support.gateway import GUESTS, SECRETS, Bench
from tests.support.standins import anthropic, openai
from tests.support.standins.internet import Head

pytestmark = pytest.mark.claude

KEYED = GUESTS["agent"] | {"api_key": [ANTHROPIC.name, OPENAI.name]}


@dataclass
class Case:
    agent: str
    provider: Provider
    model: str | None = None

    def steps(self):
        """Return a command, and a look at an image."""
        command = "echo é🙂 > made"
        if self.agent == "codex":
            look = f"image(await tools.view_image({{path: '{WORK}/a.png'}}))"
            return [command, openai.Call("view_image", path="a.png") if self.model else openai.Call("exec", look)]
        call = openai.Call if self.provider is OPENAI else anthropic.Call
        return [call("bash", command=command, description="Write"), call("read", filePath=f"{WORK}/a.png")]


CASES = {
    "codex": Case("codex", OPENAI),
    "codex with plain tools": Case("codex", OPENAI, "gpt-5.5"),
    "opencode with openai": Case("opencode", OPENAI),
    "opencode with anthropic": Case("opencode", ANTHROPIC),
}


class Guest(Box):
    def __init__(self, directory, claude, bench, case):
        self._bench, self.case, self.agent = bench, case, AGENTS[case.agent]
        super().__init__(directory, claude)
        self.model = (openai.Api if case.provider is OPENAI else anthropic.Api)(None)
        self.view = None

    def serve(self, request):
        status, headers, body = self.model.reply(request)
        yield Head(status, headers.get("Content-Type", "text/plain"))
        yield from filter(None, [body])

    def ask(self, command, cwd="/"):
        variables = {f"AGENTVM_ENV_{name}": value for name, value in command.variables.items()}
        ended = self.run(WITH_ENV, *command.arguments, input=command.input, env=variables, cwd=cwd)
        print(ended.stdout, ended.stderr)
        return ended.stdout.encode()

    def ending(self):
        """Do a run, and return how it ended."""
        output = self.ask(self.agent.command(self.view, Task("go", "new", model=self.case.model), Launch()), WORK)
        reader = self.agent.reader()
        found = [event for line in output.splitlines() for event in reader.read(json.loads(line))]
        return [event for event in found if isinstance(event, events.Ended)][-1]

    def _network(self, _):
        self._bench.guests["agent"].ip("link set lo up")
        return self._bench.guests["agent"]


@pytest.fixture(scope="module")
def bench():
    with Bench() as bench:
        bench.build()
        yield bench


@pytest.fixture
def guest(request, bench, tmp_path_factory, claude_binary, agent_package):
    case = CASES[request.param]
    bench.apply(GUESTS | {"agent": KEYED})
    with Guest(tmp_path_factory.mktemp("box"), claude_binary, bench, case) as guest:
        guest.install(case.agent, agent_package(case.agent))
        # A project's own variable must not lead the agent away from the relay.
        own = {OPENAI.variable: "for-the-project"}
        guest.env |= {"ANTHROPIC_BASE_URL": None, "ANTHROPIC_AUTH_TOKEN": None, **own}
        guest.view = make_guest(guest, [case.agent], api_key=[case.provider.name], env=own)
        guest.write("a.png", base64.b64decode(PIXEL))
        bench.internet.site(case.provider.host, serve=guest.serve)
        yield guest


def verdicts_since(bench, start):
    return [verdict for _, kind, _, verdict in bench.log()[start:] if kind == "api"]


@pytest.mark.parametrize("guest", CASES, indirect=True)
def test_it_finishes_a_task_with_the_gateways_key_and_nothing_is_refused(guest, bench):
    start, provider = len(bench.log()), guest.case.provider
    guest.model.script(*guest.case.steps())
    assert guest.ending().ending == "finished"
    assert guest.path("made").read_text() == "é🙂\n"
    assert b"image/png" in guest.model.requests[-1].body
    assert set(verdicts_since(bench, start)) == {"allowed"}
    sent = {request.headers[provider.key_header] for request in guest.model.requests}
    assert sent == {provider.key_scheme + SECRETS[provider.secret]}


@pytest.mark.parametrize("guest", CASES, indirect=True)
def test_a_spent_budget_ends_a_run_at_once_as_a_usage_limit(guest, bench):
    start, used = len(bench.log()), bench.report().api_requests.get("agent", 0)
    bench.apply(GUESTS | {"agent": KEYED | {"budget": used + 1}})
    guest.model.script(*guest.case.steps())
    ended = guest.ending()
    assert ended.ending == "usage-limit"
    assert "guests.agent.budget" in ended.text
    assert verdicts_since(bench, start) == ["allowed", "over-budget"]


@pytest.mark.parametrize("guest", ["codex"], indirect=True)
def test_codex_compacts_a_long_conversation_through_the_relay(guest, bench):
    start = len(bench.log())
    script = guest.model.script("true", usage={"input_tokens": 9_000_000, "output_tokens": 1})
    script.steps.insert(1, lambda _: script.usage.update(input_tokens=1))
    assert guest.ending().ending == "finished"
    assert any("COMPACTION" in openai.text_of(request, "user") for request in guest.model.requests)
    assert set(verdicts_since(bench, start)) == {"allowed"}


@pytest.mark.parametrize("guest", ["codex", "opencode with openai"], indirect=True)
def test_a_bad_key_in_the_gateway_is_found_before_a_run(guest, bench):
    bench.internet.site(OPENAI.host, serve=lambda _: [Head(401)])
    with pytest.raises(FailedError, match="cannot authenticate"):
        guest.agent.prepare(guest.view, (), guest.ask)
