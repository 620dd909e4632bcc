import pytest

from agentvm.policy.explain import ConnectionQuery, deciding_hop, explain
from agentvm.spec import guest_machine, slots
from tests.support import stacks


@pytest.mark.parametrize(
    ("keys", "question", "verdict", "reason"),
    [
        (["openai"], (f"{slots.RELAY}/v1/responses", "POST"), "ACCEPT", "adds the key for openai"),
        (["openai"], (f"{slots.RELAY}/v1/messages", "POST"), "REJECT", "does not give agent the key for anthropic"),
        (["openai"], (f"{slots.RELAY}/v1/files", "POST"), "REJECT", "only a POST that calls a model"),
        (["openai"], ("api.openai.com",), "REJECT", f"through {slots.RELAY}/v1/responses"),
        (["openai", "anthropic"], (f"{slots.SERVICE}:{slots.API_PORT}",), "ACCEPT", "for anthropic and openai"),
        (False, (f"{slots.SERVICE}:{slots.API_PORT}",), "REJECT", "the key for anthropic or openai"),
    ],
)
def test_explain_says_whose_key_the_relay_adds(keys, question, verdict, reason):
    stack = stacks.isolated({"guests.agent.api_key": keys})
    machine = guest_machine(stack, "agent")
    decision = deciding_hop(explain(stack, (), machine, ConnectionQuery.parse(*question))).decision
    assert decision.verdict == verdict
    assert reason in decision.reason
