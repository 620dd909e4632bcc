"""The real Codex through the gateway's relay, and the real OpenCode with a model behind a hole."""

import json

import pytest

from agentvm.agents.providers import OPENAI
from tests.support.git_shell import sh

pytestmark = [pytest.mark.vm, pytest.mark.xdist_group("isolated")]

STEPS = ("sudo true", "curl -s https://unlisted.example/", "env > seen; git add seen; git commit -qm Seen")


@pytest.fixture(scope="module")
def compared(site):
    """Give one job to both agents, and return their records by agent."""
    for api in (site.openai, site.own_model):
        api.script(*STEPS, answer="Seen.", prompt="Look")
    ended = site.agentvm("run", "--repo", site.app, "--agent", "codex,opencode", "--json", "Look around")
    print(ended.stderr)
    records = json.loads(ended.stdout)["runs"]
    yield {record["agent"]: record for record in records}
    site.agentvm("runs", "rm", "--force", *(record["id"] for record in records))


@pytest.mark.parametrize("agent", ["codex", "opencode"])
def test_the_record_has_a_denied_command_a_refused_host_and_a_commit(site, compared, agent):
    record = compared[agent]
    assert (record["outcome"], record["answer"]) == ("done", "Seen.")
    assert [(call["input"], call["result"]) for call in record["tool_calls"]] == [
        *zip(STEPS, ["denied", "error", "ok"], strict=True)
    ]
    assert [host["name"] for host in record["hosts"]["denied"]] == ["unlisted.example"]
    assert record["work"][0]["commits"][0]["subject"] == "Seen"
    assert record["cost_usd"] is None
    seen = sh(site.app, f"git show {record['result']}:seen")
    assert "HOME=/home/dev" in seen
    assert site.openai_key not in seen


def test_only_the_gateway_has_openais_key(site, compared):
    assert {request.headers["authorization"] for request in site.openai.requests} == {f"Bearer {site.openai_key}"}
    assert [host["name"] for host in compared["codex"]["hosts"]["reached"]] == [OPENAI.host]


def test_neither_agents_own_files_count_as_unfetched_work(site, compared):
    assert [each["saved"] for each in json.loads(site.agentvm("salvage", "agent", "--json").stdout)["guests"]] == [[]]
