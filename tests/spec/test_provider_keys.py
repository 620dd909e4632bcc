"""Which providers' keys and presets a guest gets, and what else a stack may do with a provider."""

import pytest

from agentvm.policy.relays import Grants
from agentvm.secret_patterns import identify_by_content
from agentvm.spec import names, read_settings, secret_uses
from agentvm.spec.machine import GATEWAY
from agentvm.spec.secrets import name_in, require_values
from tests.support import stacks
from tests.support.stacks import refusal

OPENAI_KEY = "sk-proj-" + "made-up-" * 5
CODEX = {"template.agents": ["claude", "codex"]}
SERVICE = {"kind": "http", "host": "api.openai.com", "paths": "/v1/*", "secret": "mine"}


@pytest.mark.parametrize(
    ("agents", "api_key", "keys", "presets"),
    [
        ("claude", False, "", "anthropic"),
        ("claude", True, "anthropic", ""),
        ("claude", ["openai"], "openai", "anthropic"),
        ("codex", False, "", "openai"),
        ("claude codex", False, "", "anthropic openai"),
        ("claude codex", True, "anthropic openai", ""),
        ("claude codex", ["anthropic"], "anthropic", "openai"),
        ("codex opencode", True, "openai", ""),
        ("opencode", ["openai"], "openai", ""),
    ],
)
def test_default_has_the_providers_that_no_key_stands_in_for(agents, api_key, keys, presets):
    stack = stacks.isolated({"template.agents": agents.split(), "guests": {"agent": {"id": 210, "api_key": api_key}}})
    assert stack.guests["agent"].allow == (*presets.split(), *names.DEFAULT_REGISTRIES)
    assert list(secret_uses.needed_by(stack, GATEWAY)) == [f"{name}_api_key" for name in keys.split()]


@pytest.mark.parametrize(("stored", "keys"), [(True, ("anthropic",)), (False, ()), (["openai"], ("openai",))])
def test_the_switch_of_format_version_1_stands_for_anthropic(stored, keys):
    assert Grants.model_validate({"slot": 1, "names": [], "holes": [], "api_key": stored}).api_key == keys


@pytest.mark.parametrize(
    ("own_use", "more", "cause"),
    [
        (
            {"guests.agent.secrets": {"KEY": "openai_api_key"}},
            {"guests.agent.api_key": ["openai"]},
            "guests.agent.secrets.KEY: openai_api_key is also the gateway's API key",
        ),
        ({"services.mine": SERVICE}, CODEX, "never reads a subscription's traffic to OpenAI"),
        ({"services.mine": SERVICE}, {"guests.agent.api_key": ["openai"]}, "traffic to OpenAI"),
    ],
)
def test_a_projects_own_use_of_openai_is_refused_only_when_it_conflicts(own_use, more, cause):
    stacks.isolated(own_use)
    assert cause in refusal(stacks.isolated, own_use | more)


def test_a_users_own_secret_of_that_name_keeps_its_place_and_any_value():
    assert name_in("agentvm:secret.openai_api_key") == "openai_api_key"
    stored = {"agentvm:secret.openai_api_key": "any text\n"}
    assert require_values({"openai_api_key": "guests.a.secrets.api_key"}, stored.get) == {
        "openai_api_key": "any text\n"
    }


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("openai_api_key", "made-up text", "is not an API key"),
        ("openai_api_key", "eyJhbGciOiJub25lIn0.made-up.", "subscription's token"),
        ("openai_api_key", "sk-ant-api03-made-up-for-the-tests", "is Anthropic's key"),
        ("anthropic_api_key", OPENAI_KEY, "is OpenAI's key"),
    ],
)
def test_a_wrong_key_is_refused_without_being_quoted(name, value, cause):
    message = refusal(require_values, {name: "guests.agent.api_key"}, lambda _: value)
    assert cause in message
    assert "made-up" not in message


@pytest.mark.parametrize("key", [OPENAI_KEY, "sk-" + "a" * 20 + "T3BlbkFJ" + "a" * 20])
def test_a_key_in_plain_text_is_found(key):
    assert "written in plain text" in refusal(stacks.isolated, {"guests.agent.env": {"ANY": key}})
    assert identify_by_content(key.encode())


def test_a_key_under_the_wrong_setting_gets_the_command_that_stores_it():
    content = b"config:\n  agentvm:openai_api_key: {secure: abc}\n"
    assert "agentvm secret set openai_api_key" in refusal(read_settings, content)


def test_a_key_pasted_as_the_value_of_api_key_is_not_repeated():
    assert "made-up" not in refusal(stacks.isolated, {"guests.agent.api_key": OPENAI_KEY})
