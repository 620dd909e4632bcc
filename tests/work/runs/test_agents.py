"""Choosing an agent, comparing several, and the record of one that reports less than Claude Code does."""

import shutil
from dataclasses import replace

import pytest

from agentvm.agents import AGENTS
from agentvm.agents.agent import Command, Launch
from agentvm.work.runs.request import _unassigned_guests
from tests.support.paths import ROOT
from tests.support.stacks import isolated

KEY = ("--env", "OPENAI_API_KEY")


@pytest.fixture
def desk(desk, monkeypatch):
    """A desk whose guest also has Codex. What Codex checks in a guest is tested with the real one."""
    desk.declare(template=desk.lab.template | {"agents": ["claude", "codex"]})
    shutil.copyfile(ROOT / "tests/support/runs/codex.sh", program := desk.agent.program.with_name("codex"))
    program.chmod(0o755)
    monkeypatch.setattr(AGENTS["codex"], "prepare", lambda *_: Launch())
    monkeypatch.setattr("agentvm.agents.codex.settings.START", ["codex"])
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-openai")
    return desk


def test_a_record_says_what_its_agent_does_not_report_and_has_the_calls_that_its_events_omit(desk):
    prompt = "denied 'cat .env'; denied 'of another user' 4242; commit one.txt"
    record = desk.run(prompt, "--agent", "codex", *KEY)
    assert (record["agent"], record["outcome"], record["answer"]) == ("codex", "done", "finished")
    assert (record["cost_usd"], record["turns"], record["tokens"]) == (None, None, 1234)
    assert "Codex reported no cost or turns." in record["notes"]
    assert [(call["input"], call["result"]) for call in record["tool_calls"]] == [("cat .env", "denied")]
    assert "! denied Bash: cat .env" in desk.cli("runs", "show").out
    # A denial from before a job is not its own.
    assert desk.run("true", "--agent", "codex", *KEY, status=1)["outcome"] == "no-changes"
    assert desk.run("denied 'sudo true'", "--agent", "codex", *KEY, status=1)["outcome"] == "blocked"


def test_a_resumed_run_keeps_its_agent_and_its_masked_conversation_even_in_a_new_home(desk):
    first = desk.run(
        "commit one.txt; echo $OPENAI_API_KEY >> ~/.codex/sessions/rollout.jsonl", "--agent", "codex", *KEY
    )
    assert "only codex can go on" in desk.cli("run", "--resume", first["id"], "--agent", "claude").err
    shutil.rmtree(desk.agent.homes[first["checkout"]["name"]].parent)
    second = desk.resume(first["id"], "head -2 ~/.codex/sessions/rollout.jsonl > seen")
    assert second["agent"] == "codex"
    assert second["tokens"] == 1000  # Codex reports the whole conversation's.
    assert "chosen-by-codex" in (desk.agent.home / ".cache/arguments").read_text().split()
    assert desk.git(f"show {second['result']}:seen").splitlines()[1] == "*" * len("made-up-for-openai")


def test_the_stack_and_a_job_choose_the_agent(desk):
    desk.declare(runs={"agent": "Codex"})
    (jobs := desk.root / "jobs.yaml").write_text("- commit a\n- {prompt: commit b, agent: claude}\n")
    runs = desk.cli_json("run", "--each", jobs, "--repo", desk.app, *KEY)["runs"]
    assert [(run["agent"], run["comparison"]) for run in runs] == [("codex", None), ("claude", None)]


def test_an_agent_that_the_template_lacks_gets_the_line_to_add(desk):
    refused = desk.cli("run", "--repo", desk.app, "--agent", "opencode", "true")
    assert refused.status == 2
    assert "`agents: [claude, codex, opencode]`" in refused.err
    assert "did you mean `codex`" in desk.cli("run", "--repo", desk.app, "--agent", "codx", "true").err


def test_a_guest_from_an_older_template_is_to_be_rebuilt(desk, monkeypatch):
    monkeypatch.delattr(AGENTS["codex"], "prepare")
    desk.agent.program.with_name("codex").unlink()
    refused = desk.cli("run", "--repo", desk.app, "--agent", "codex", "true", *KEY)
    assert "a template that had no Codex" in refused.err
    assert "agentvm rebuild agent" in refused.err
    assert desk.states() == []


@pytest.mark.parametrize(("key", "option"), [("max_turns", "--max-turns"), ("max_cost", "--max-cost")])
def test_a_limit_that_cannot_be_held_is_refused_until_it_is_lifted(desk, key, option):
    desk.declare(runs={key: 5})
    refused = desk.cli("run", "--repo", desk.app, "--agent", "claude,codex", "commit a", *KEY)
    assert refused.status == 2
    assert f"{option} none" in refused.err
    assert desk.states() == []
    limits = desk.run("commit a", "--agent", "codex", option, "None", *KEY)["limits"]
    assert (limits["turns"], limits["cost_usd"]) == (None, None)


def test_several_agents_get_the_same_job_and_only_their_own_credentials(desk, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-for-anthropic")
    prompt = "env | grep -o '^[A-Z]*_API_KEY' > keys"
    options = ("--agent", "claude, codex", *KEY, "--env", "ANTHROPIC_API_KEY")
    claude, codex = desk.cli_json("run", "--repo", desk.app, prompt, *options)["runs"]
    assert claude["comparison"]
    assert claude["comparison"] == codex["comparison"]
    assert claude["checkout"]["commit"] == codex["checkout"]["commit"]
    assert desk.git(f"show {claude['result']}:keys") == "ANTHROPIC_API_KEY"
    assert desk.git(f"show {codex['result']}:keys") == "OPENAI_API_KEY"
    page = desk.cli_json("runs", "open", codex["id"], "--no-browser")
    assert page["runs"] == [claude["id"], codex["id"]]
    assert "one agent" in desk.cli("run", "--repo", desk.app, prompt, *options, "--model", "opus").err


def test_a_projects_own_key_goes_to_its_scripts_and_is_not_taken_for_the_agents(desk):
    desk.declare_app(env={"OPENAI_API_KEY": "dummy"}, setup="echo $OPENAI_API_KEY > for-set-up")
    record = desk.run("echo $OPENAI_API_KEY | wc -c > for-agent", "--agent", "codex", *KEY)
    assert desk.git(f"show {record['result']}:for-set-up") == "dummy"
    assert int(desk.git(f"show {record['result']}:for-agent")) == len("made-up-for-openai\n")


def test_only_the_places_of_a_conversation_are_unpacked_in_a_new_home(desk, monkeypatch):
    def keep(*places):
        monkeypatch.setattr(AGENTS["codex"], "places", replace(AGENTS["codex"].places, conversation=places))

    keep(".codex/sessions", ".codex/never-written", ".codex/planted")
    first = desk.run("commit one.txt; mkdir ~/.codex/planted; touch ~/.codex/planted/code", "--agent", "codex", *KEY)
    shutil.rmtree(desk.agent.homes[first["checkout"]["name"]].parent)
    keep(".codex/sessions", ".codex/never-written")
    second = desk.resume(first["id"], "(cd ~/.codex; find . -type f) > seen")
    assert desk.git(f"show {second['result']}:seen") == "./sessions/rollout.jsonl"


def test_the_agents_of_a_list_get_only_their_own_credentials_even_when_they_are_tried(desk, monkeypatch):
    def prepare(_guest, passed, ask):
        return Launch(notes=[*passed, *ask(Command(["sh", "-c", listing])).decode().split()])

    listing = "env | grep -o '^[A-Z]*_API_KEY'"
    monkeypatch.setattr(AGENTS["codex"], "prepare", prepare)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-for-anthropic")
    keys, own = (*KEY, "--env", "ANTHROPIC_API_KEY"), [["ANTHROPIC_API_KEY"], ["OPENAI_API_KEY"]]
    (jobs := desk.root / "jobs.yaml").write_text("- commit a\n- {prompt: commit b, agent: codex}\n")
    claude, codex = desk.cli_json("run", "--each", jobs, "--repo", desk.app, *keys)["runs"]
    assert [claude["passed"], codex["passed"]] == own
    assert [note for note in codex["notes"] if note.endswith("_API_KEY")] == ["OPENAI_API_KEY"]
    resumed = desk.cli_json("run", "--resume", claude["id"], "--resume", codex["id"], "commit c", *keys)["runs"]
    assert [run["passed"] for run in resumed] == own


@pytest.mark.parametrize("reach", [{"egress": "none"}, {"allow": []}])
def test_a_guest_that_reaches_only_its_own_model_takes_only_the_jobs_that_can_use_it(reach):
    private = reach | {"holes": "192.168.1.30:80", "model": {"url": "http://192.168.1.30/v1", "name": "coder"}}
    stack = isolated({"template.agents": "claude, opencode", "guests.private": private | {"id": 777}})
    assert _unassigned_guests(stack, "claude") == ["agent"]
    assert _unassigned_guests(stack, "opencode") == ["agent", "private"]
