import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.agents import events
from agentvm.agents.opencode.events import OpenCodeReader

END = {"type": "agentvm_end"}


def read(*lines):
    reader = OpenCodeReader()
    return [event for line in lines for event in reader.read(line)]


def endings(*lines):
    return [event for event in read(*lines) if isinstance(event, events.Ended)]


def step(reason, text=None):
    said = [{"type": "text", "part": {"text": text}}] if text else []
    return [{"type": "step_start"}, *said, {"type": "step_finish", "part": {"reason": reason}}]


def error(name, message, **data):
    return {"type": "error", "error": {"name": name, "data": {"message": message, **data}}}


def test_the_answer_is_the_last_steps_text():
    assert endings(*step("tool-calls", "Looking."), *step("stop", "Done."), END) == [events.Ended("finished", "Done.")]
    assert endings(*step("tool-calls", "Looking."), *step("stop"), END) == [events.Ended("finished", "")]


def test_a_run_that_is_cut_off_has_not_finished():
    assert endings(*step("stop", "Some servers say stop with a tool call.")) == []
    assert endings(*step("stop"), {"type": "step_start"}, END) == []
    assert endings(*step("length", "Half an"), END)[0].ending == "failed"


@pytest.mark.parametrize(
    ("line", "ending", "status"),
    [
        (error("APIError", "slow down", statusCode=429), "usage-limit", 429),
        (error("APIError", f"{events.GATEWAY_REFUSAL} this (over-budget)", statusCode=403), "usage-limit", 403),
        (error("APIError", "pay", statusCode=400, responseBody='{"code": "insufficient_quota"}'), "usage-limit", 400),
        (error("APIError", "broken", statusCode=500), "api-error", 500),
        (error("APIError", "no connection"), "api-error", None),
        (error("ProviderAuthError", "no key"), "api-error", 401),
        (error("UnknownError", "Model not found"), "failed", None),
    ],
)
def test_the_first_error_is_the_ending(line, ending, status):
    found = endings(*step("tool-calls"), line, error("UnknownError", "Unexpected server error"), END)
    assert found == [events.Ended(ending, line["error"]["data"]["message"], status)]


def test_a_run_can_finish_after_an_error():
    assert endings(error("ContextOverflowError", "too long"), *step("stop", "Done."), END)[-1].ending == "finished"


def test_a_limit_outranks_the_error_by_which_it_is_held():
    limit = {"type": "agentvm_limit", "limit": "cost-limit", "message": "Reached"}
    assert endings(limit, *step("tool-calls"), error("UnknownError", "Reached"), END) == [
        events.Ended("cost-limit", "Reached")
    ]


def test_a_step_counts_all_its_tokens_and_only_a_known_cost():
    tokens = {"input": 1, "output": 2, "reasoning": 4, "cache": {"read": 8, "write": 16}}
    parts = [{"tokens": tokens, "cost": 0.25}, {"tokens": {}, "cost": None}, {"tokens": {"input": -1}, "cost": -1}]
    assert read(*({"type": "agentvm_step", "part": part} for part in parts)) == [
        events.Spent(1, 31, 0.25),
        events.Spent(1, None, None),
        events.Spent(1, None, None),
    ]


def test_a_call_is_reported_once_whether_or_not_its_start_was():
    part = {"tool": "read", "callID": "1", "state": {"input": {"filePath": "a"}, "status": "error", "error": "gone"}}
    expected = [events.Called("1", "read", "a"), events.Returned("1", True, "gone")]
    assert read({"type": "agentvm_call", "part": part}, {"type": "tool_use", "part": part}) == expected
    assert read({"type": "tool_use", "part": part}) == expected


def test_a_session_that_could_be_a_path_or_an_option_is_dropped():
    lines = [{"type": "agentvm_start", "sessionID": name} for name in ("../x", "--pure")]
    assert read(*lines) == [events.Started(None)] * 2


KINDS = ["start", "call", "step", "retry", "limit", "end"]
KEYS = "text tool callID state input patchText metadata exit status tokens cache cost name data message statusCode"
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | st.sampled_from(["APIError", "turn-limit"]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), values),
    max_leaves=10,
)
TYPES = st.sampled_from(["text", "tool_use", "step_finish", "error", *(f"agentvm_{kind}" for kind in KINDS)])


@given(st.lists(st.fixed_dictionaries({"type": TYPES, "part": VALUES, "error": VALUES, "limit": VALUES}), max_size=4))
def test_any_line_gives_only_events(lines):
    assert all(isinstance(event, events.Event) for event in read(*lines))
