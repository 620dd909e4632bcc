import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.agents import events
from agentvm.agents.codex.events import CodexReader

KINDS = ["thread.started", "item.started", "item.completed", "turn.completed", "turn.failed", "error"]
ITEMS = ["command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "agent_message"]
KEYS = [
    "id",
    "thread_id",
    "usage",
    "input_tokens",
    "output_tokens",
    "message",
    "error",
    "text",
    "command",
    "changes",
    "path",
    "arguments",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)
FIELDS = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4)


def read(*lines):
    reader = CodexReader()
    return [event for line in lines for event in reader.read(line)]


@pytest.mark.parametrize(
    ("message", "ending", "status"),
    [
        ("unexpected status 401 Unauthorized: no, url: http://a/v1/responses", "api-error", 401),
        (f"unexpected status 403 Forbidden: {events.GATEWAY_REFUSAL} this (over-budget).", "usage-limit", 403),
        ("exceeded retry limit, last status: 429 Too Many Requests", "usage-limit", 429),
        ("We\u2019re currently experiencing high demand, which may cause temporary errors.", "api-error", 500),
        ('{"error": {"message": "unexpected status 401"}}', "api-error", 400),
        ("Connection failed: error sending request", "api-error", None),
        ("something else", "failed", None),
    ],
)
def test_a_failure_is_named_by_its_sentence(message, ending, status):
    assert read({"type": "turn.failed", "error": {"message": message}}) == [events.Ended(ending, message, status)]


def test_only_an_error_that_is_tried_again_is_a_retry():
    final = "exceeded retry limit, last status: 429 Too Many Requests"
    retried = f"Reconnecting... 1/5 ({final})"
    lines = [{"type": "error", "message": message} for message in (retried, final)]
    assert read(*lines) == [events.Retrying(retried, is_usage_limit=True)]


def test_a_call_that_is_only_reported_as_over_is_still_a_call():
    item = {"id": "1", "type": "mcp_tool_call", "server": "a", "tool": "b", "arguments": {"query": "c"}}
    item |= {"status": "failed", "error": {"message": "no"}}
    expected = [events.Called("1", "mcp__a__b", "c"), events.Returned("1", True, "no")]
    assert read({"type": "item.completed", "item": item}) == expected


def test_a_session_that_could_pass_for_an_option_and_impossible_tokens_are_dropped():
    started = {"type": "thread.started", "thread_id": "--last"}
    completed = {"type": "turn.completed", "usage": {"input_tokens": -1, "output_tokens": 1}}
    assert read(started, completed) == [events.Started(None), events.Ended("finished", "")]


@given(st.sampled_from(KINDS), st.sampled_from(ITEMS), FIELDS, FIELDS)
def test_a_malformed_line_gives_only_events(kind, item_kind, fields, item):
    line = fields | {"type": kind, "item": item | {"type": item_kind}}
    assert all(isinstance(event, events.Event) for event in read(line, line))


def test_a_very_long_command_is_read_at_once():
    item = {"id": "1", "type": "command_execution", "command": f"/bin/bash -lc 'echo {'a' * 2_000_000}'"}
    began = time.process_time()
    (call,) = read({"type": "item.started", "item": item})
    assert time.process_time() - began < 1
    assert "echo aaa" in call.subject[:300]
