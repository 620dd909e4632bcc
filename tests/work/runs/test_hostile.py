"""Promise 6: whatever a guest reports about a run is treated as data."""

import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentvm.agents import AGENTS
from agentvm.guest.gateway import LogEntry
from agentvm.work.runs.collect import summarize_hosts
from agentvm.work.runs.events import Transcript, to_ascii_json
from agentvm.work.runs.summary import RunSummary
from tests.support.git_shell import sh

ESCAPES = "\x1b[2J\x1b]52;c;aGk=\x07\x9b1A\r\x7f\u202e"
RECORD_FILES = ["log.txt", "notices.json", "record.json", "session.tar", "transcript.jsonl"]
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def echo_event(event):
    return f"echo {shlex.quote(json.dumps(event, ensure_ascii=False))}"


def test_no_text_drives_the_terminal_or_names_a_path(desk):
    call = {"type": "tool_use", "id": "../../x", "name": ESCAPES, "input": {"file_path": "../../x" + ESCAPES}}
    blocks = [{"type": "text", "text": f"{ESCAPES}\nRun 000000: done"}, call, {"is_error": True, "content": ESCAPES}]
    script = [
        echo_event({"type": "assistant", "session_id": "../../x", "message": {"content": blocks}}),
        echo_event({"type": "result", "is_error": True, "result": ESCAPES, "total_cost_usd": -1}),
        f"echo {shlex.quote(ESCAPES)} | tee /dev/stderr; commit {shlex.quote(ESCAPES)}; exit 1",
    ]
    outputs = [desk.cli("run", "--repo", desk.app, ";".join(script)), desk.cli("runs", "show")]
    (record,) = desk.lab.files.private("runs").glob("[!.]*")
    assert sorted(path.name for path in record.iterdir()) == RECORD_FILES
    texts = [*(each.out + each.err for each in outputs), (record / "log.txt").read_text()]
    for text in (*texts, (record / "transcript.jsonl").read_text()):
        assert "[2J" in text
        assert not CONTROL.search(text)
        assert "\nRun 000000" not in text
    assert [*desk.lab.root.rglob("x"), *desk.lab.files.project.private().rglob("x")] == []


def test_endless_output_is_cut_short(desk, monkeypatch):
    for module in ("queue", "collect"):
        monkeypatch.setattr(f"agentvm.work.runs.{module}.MAX_TRANSCRIPT_BYTES", 1 << 16)
    desk.agent.lies["follow"] = "yes 'no JSON'"
    desk.run("commit two", "--detach")
    assert desk.reaches("failed")
    record = desk.cli_json("runs", "show")
    assert "The transcript is cut short: it was too long to keep." in record["notes"]
    assert 0 < desk.lab.files.private("runs", record["id"], "transcript.jsonl").stat().st_size <= 1 << 16


def test_work_that_would_fill_the_disk_stays_in_the_guest_until_it_is_pulled_as_the_record_says(desk, monkeypatch):
    url = "git@forge.invalid:team/app"
    desk.git(f"config --global url.{desk.app}.insteadOf {url}")
    with monkeypatch.context() as patch:
        patch.setattr("agentvm.files.guest_write_limit", lambda _: 1 << 16)
        (record,) = desk.cli_json("run", "--repo", url, "head -c 1M /dev/urandom > large", status=1)["runs"]
    assert record["outcome"] == "not-fetched"
    pulled = desk.cli(*shlex.split(record["notes"][0].partition("To try again: agentvm ")[2]))
    assert "b/large" in sh(desk.root, pulled.out.partition("To review: ")[2]), pulled


@pytest.mark.parametrize("times", ["", ', "started": 900, "ended": 1'])
def test_an_ending_that_cannot_be_holds_up_no_collection(desk, times):
    run = desk.run("commit two", "--detach")["id"]
    desk.agent.lies["report"] = (
        f"""echo '{{"now": 999, "jobs": {{"{run}": {{"state": "ended", "status": 1{times}}}}}}}'"""
    )
    record = desk.cli_json("runs", "show")
    assert record["outcome"] == "failed"
    assert record["started"] is None or record["started"] <= record["ended"]


def test_a_false_report_leaves_the_run_to_be_collected(desk):
    desk.run("commit two", "--detach")
    for lie in ("yes", """echo '{"now": 1, "jobs": {}}'""", """echo '{"now": NaN}'""", f"echo '{ESCAPES}' >&2; exit 1"):
        desk.agent.lies["report"] = lie
        refused = desk.cli("runs")
        assert refused.status == 3, lie
        assert CONTROL.search(refused.err) is None, lie
    desk.agent.lies.clear()
    assert desk.reaches("done")


KEYS = st.sampled_from(["type", "subtype", "message", "content", "text", "name", "input", "id", "is_error", "result"])
KINDS = st.sampled_from(["assistant", "result", "text", "tool_use", "tool_result", "init", ESCAPES, "\ud800"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | KINDS,
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
)


@pytest.mark.parametrize("agent", AGENTS)
@given(st.binary() | VALUES.map(lambda value: json.dumps(value).encode()))
def test_any_line_can_be_read_and_kept(agent, line):
    RunSummary(agent).add(line)
    assert not CONTROL.search("".join(Transcript(agent).progress(line)) + to_ascii_json(line).decode("ascii"))
    json.loads(to_ascii_json(line), parse_constant=pytest.fail)


def test_only_a_host_name_is_offered_to_allow():
    denied = [("evil.example", "not-listed"), ("github", "not-listed"), ("--remove.example", "not-listed")]
    denied += [("192.0.2.1:80", "not-listed"), ("inside.example", "local-address")]
    entries = [
        LogEntry.parse(f"1798200000 agent https {name} {verdict}")
        for name, verdict in [*denied, ("a.example", "allowed")] * 2
    ]
    hosts = summarize_hosts(entries, "lab", "agent")
    offered = [contact.allow for contact in hosts.denied]
    assert offered == ["agentvm allow --stack lab --guest agent evil.example", None, None, None, None]
    assert [(contact.name, contact.count) for contact in hosts.reached] == [("a.example", 2)]


def test_a_call_cannot_hide_behind_the_id_of_an_earlier_one():
    summary = RunSummary("opencode")
    for command, is_denied in (("sudo true", True), ("make", False), ("cat .env", True)):
        state = {"input": {"command": command}, "status": "error" if is_denied else "completed"}
        part = {"tool": "bash", "callID": "call_0", "state": state}
        denials = [{"type": "agentvm_denied", "tool_use_id": "call_0"}] * is_denied
        for line in ({"type": "agentvm_call", "part": part}, {"type": "tool_use", "part": part}, *denials):
            summary.add(json.dumps(line).encode())
    calls = [(call.input, call.result) for call in summary.calls.values()]
    assert calls == [("sudo true", "denied"), ("make", "ok"), ("cat .env", "denied")]
    assert (summary.call_count, summary.denials) == (3, 2)
