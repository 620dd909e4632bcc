"""Following the audit log, which may be missing, half written or rotated at any moment."""

import json
import runpy

import pytest

from agentvm import data

Denials = runpy.run_path(str(data.CLOUD_INIT / "guest/jobs/agentvm_denials.py"))["Denials"]


def entry(call, decision="deny"):
    return json.dumps({"decision": decision, "uid": 10_000, "tool_use_id": call, "input": {"command": "deny"}}) + "\n"


@pytest.fixture
def log(tmp_path):
    (tmp_path / "var/log/agentvm").mkdir(parents=True)
    return tmp_path / "var/log/agentvm/tools.jsonl"


def append(log, text):
    with log.open("a") as file:
        file.write(text)


def calls(lines):
    return [json.loads(line)["tool_use_id"] for line in lines]


def test_no_denial_is_missed_or_repeated(tmp_path, log):
    with Denials(tmp_path, 10_000) as denials:
        assert calls(denials.new()) == []
        append(log, entry("a") + entry("allowed", "allow") + entry("b")[:20])
        assert calls(denials.new()) == ["a"]
        append(log, entry("b")[20:] + entry("c"))
        log.rename(f"{log}.1")
        append(log, entry("d"))
        assert calls(denials.last()) == ["b", "c", "d"]
        assert calls(denials.new()) == []
