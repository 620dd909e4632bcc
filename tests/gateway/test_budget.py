import json
import time

import pytest

from agentvm.agents.providers import ANTHROPIC
from tests.gateway.helpers import post
from tests.support.gateway import GUESTS

pytestmark = pytest.mark.usefixtures("anthropic")


@pytest.fixture(autouse=True)
def counts(bench):
    bench.apply(GUESTS | {"agent": {"api_key": True, "budget": 2}, "other": {"api_key": True}})
    for path in (directory := bench.directory / "state_directory").iterdir():
        path.unlink()
    yield directory
    bench.apply(GUESTS)


def test_request_past_the_budget_gets_a_403_whatever_the_guest_claims_and_whatever_restarts(bench):
    assert "not-safe" in post(bench, body=b'{"mcp_servers": []}')
    assert [post(bench)[9:12] for _ in range(2)] == ["200", "200"]
    bench.stop()
    bench.start()
    refusal = post(bench, headers="X-Agentvm-Guest: other")
    assert refusal.startswith("HTTP/1.1 403")
    assert "raise guests.agent.budget" in refusal
    assert bench.logs("agent", "api", ANTHROPIC.host, "over-budget")
    assert len(bench.internet.requests) == 2
    assert post(bench, guest="other").startswith("HTTP/1.1 200")
    assert bench.report().api_requests == {"agent": 2, "other": 1}


def test_requests_stop_counting_after_24_hours(bench, counts):
    minute = int(time.time() // 60)
    (counts / "agent.json").write_text(json.dumps({minute - 24 * 60: 50, minute - 23 * 60: 1}))
    assert [post(bench)[9:12] for _ in range(2)] == ["200", "403"]
