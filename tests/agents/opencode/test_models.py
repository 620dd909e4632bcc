import pytest

from agentvm.agents.agent import GuestView, OwnModel, Task
from agentvm.agents.opencode import OpenCode
from agentvm.agents.opencode.models import Choice, choose
from agentvm.errors import InputError

OWN = OwnModel("http://192.168.1.30:11434/v1", "openai/gpt-oss:20b")


def guest(*keys, own=None):
    return GuestView("agent", "http://relay", keys=keys, own_model=own)


@pytest.mark.parametrize(
    ("view", "model", "passed", "expected"),
    [
        (guest("anthropic", own=OWN), None, ["OPENAI_API_KEY"], Choice("own", None)),
        (guest("openai", "anthropic"), None, [], Choice("anthropic", None)),
        (guest("anthropic"), None, ["OPENAI_API_KEY"], Choice("openai", None)),
        (guest(), None, [], Choice(None, None)),
        (guest("openai"), "gpt-5", [], Choice("openai", "gpt-5")),
        (guest("anthropic"), "openai/gpt-5", [], Choice("openai", "gpt-5")),
        (guest(own=OWN), "team/coder:7b", [], Choice("own", "team/coder:7b")),
        (guest(own=OWN), "openai/other", [], Choice("own", "openai/other")),
        (guest("openai", own=OWN), "openai/gpt-5", [], Choice("openai", "gpt-5")),
        (guest("openai", own=OWN), OWN.name, [], Choice("own", OWN.name)),
        (guest("openai", own=OWN), "own/openai/other", [], Choice("own", "openai/other")),
    ],
)
def test_which_model_a_run_gets(view, model, passed, expected):
    assert choose(view, model, passed) == expected


def test_a_cost_is_refused_only_for_a_model_with_no_price():
    view = guest("anthropic", own=OWN)
    OpenCode().require_possible(view, Task("go", "new", max_turns=5))
    OpenCode().require_possible(view, Task("go", "new", model="anthropic/claude-haiku-4-5", max_cost=1))
    with pytest.raises(InputError, match="--max-cost none"):
        OpenCode().require_possible(view, Task("go", "new", max_cost=1))


def test_an_own_model_is_refused_in_a_guest_that_has_none():
    with pytest.raises(InputError, match="no model of its own"):
        OpenCode().require_possible(guest("anthropic"), Task("go", "new", model="own/coder"))


def test_a_model_is_refused_without_its_providers_key():
    OpenCode().require_possible(guest("anthropic"), Task("go", "new", model="openai/gpt-5", passed=["OPENAI_API_KEY"]))
    with pytest.raises(InputError, match="--env OPENAI_API_KEY"):
        OpenCode().require_possible(guest("anthropic"), Task("go", "new", model="openai/gpt-5"))
