import pytest

from agentvm.guest.configure import Settings
from tests.support.stacks import isolated, lan, refusal

HOLE = "192.168.1.30:11434"
OWN = {"template.agents": "opencode", "guests.agent.holes": HOLE}


def own_model(url, **changes):
    return isolated(OWN | {"guests.agent.model": {"url": url, "name": "Qwen/qwen3-coder:30b"}} | changes)


@pytest.mark.parametrize(
    ("agents", "api_key", "providers"),
    [
        ("claude", False, []),
        ("claude", "yes", ["anthropic"]),
        ("claude, codex", True, ["anthropic", "openai"]),
        ("opencode", True, ["anthropic"]),
        ("opencode, codex", True, ["openai"]),
        ("claude, codex", "OpenAI", ["openai"]),
        ("opencode", ["openai", "anthropic"], ["anthropic", "openai"]),
        ("claude", [], []),
    ],
)
def test_a_guest_gets_the_keys_that_it_lists_or_that_the_agents_need(agents, api_key, providers):
    stack = isolated({"template.agents": agents, "guests.agent.api_key": api_key})
    assert [provider.name for provider in stack.keys_of("agent")] == providers


@pytest.mark.parametrize(("agents", "default"), [("codex, claude", "claude"), ("opencode, codex", "opencode")])
def test_the_default_agent_is_claude_code_or_else_the_first(agents, default):
    assert lan({"template.agents": agents}).default_agent == default


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"template.agents": []}, "template.agents: is empty"),
        ({"template.agents": ["codx"]}, "did you mean `codex`"),
        ({"runs.agent": "codex"}, "`agents: [claude, codex]`"),
        ({"template.codex": "latest"}, "three numbers"),
        ({"guests.agent.api_key": ["google"]}, "guests.agent.api_key"),
        ({"guests.agent.model": "qwen3"}, "guests.agent.model"),
        ({"guests.agent.model": "sonnet"}, "`run --model`"),
        ({"guests.agent.model": {"url": f"http://{HOLE}", "name": "a", "key": "b"}}, "the `url` and the `name`"),
        ({"guests.agent.api_key": "codex"}, "one of anthropic, openai"),
    ],
)
def test_a_mistake_is_named(changes, said):
    assert said in refusal(isolated, changes)


def test_an_api_key_that_is_pasted_in_is_not_repeated():
    assert "made-up" not in refusal(isolated, {"guests.agent.api_key": "sk-proj-made-up-0123456789"})


def test_a_model_needs_its_hole_and_an_agent_that_can_use_it():
    assert own_model(f"http://{HOLE}/v1").guests["agent"].model.name == "Qwen/qwen3-coder:30b"
    assert "cannot reach 192.168.1.30:80" in refusal(own_model, "http://192.168.1.30/v1")
    assert "a URL with an address" in refusal(own_model, "http://ollama.lan:11434/v1")
    assert "`agents: [claude, opencode]`" in refusal(
        lambda: own_model(f"http://{HOLE}", **{"template.agents": "claude"})
    )


@pytest.mark.parametrize(("stored", "providers"), [(True, ("anthropic",)), (False, ())])
def test_the_first_releases_switch_is_read_as_its_one_provider(stored, providers):
    assert Settings(dns=(), egress="allowlist", api_key=stored, sudo=False, keys=()).api_key == providers
