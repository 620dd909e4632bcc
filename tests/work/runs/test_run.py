"""One run, from the command to its record."""

import pytest

from agentvm.errors import UnreachableError
from agentvm.guest.deployment import Deployment
from tests.support.git_shell import commit, sh
from tests.support.pve.project import GUEST

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"


def test_work_comes_back_with_a_record_and_the_repository_is_otherwise_untouched(desk):
    record = desk.run("commit two; echo more > draft", "--max-turns", "7", "--max-cost", "$2.50")
    assert record["outcome"] == "done"
    assert record["cost_usd"] == 0.25
    assert record["answer"] == "finished"
    (call,) = record["tool_calls"]
    assert call.pop("at") >= 0
    assert call == {"name": "Bash", "input": "work", "result": "ok"}
    committed, draft = record["work"]
    assert desk.git(f"log -1 --format='%s, %an <%ae>' {committed['ref']}") == "Add two, Owner <owner@example.org>"
    assert desk.git(f"show {draft['ref']}:draft") == "more"
    assert desk.git("status --porcelain") == ""
    assert desk.git("log --format=%s") == "one"
    assert list(desk.lab.deployment().host.vm(desk.lab.machine()).snapshots.times())[-1] == record["snapshot"]
    assert {"--max-turns=7", "--max-budget-usd=2.5"} < set((desk.agent.home / ".cache/arguments").read_text().split())

    shown = desk.cli("runs", "show", record["id"][:3]).out
    for fact in (
        record["boundary"]["policy"],
        "> Bash: work",
        "Add two",
        "$0.25",
        "not observed",
        "To review: agentvm",
    ):
        assert fact in shown
    # The run's checkout does not become the place that `push` sends to.
    assert desk.cli_json("push", desk.app)["name"] == "app"


def test_a_run_begins_with_the_right_clock_after_the_workstation_has_slept(desk):
    desk.agent.lag = 8 * 3600
    desk.run("commit two")
    assert abs(desk.agent.lag) <= 1


def test_work_comes_back_though_the_gateways_log_cannot_be_read(desk, monkeypatch):
    def unreadable(_):
        raise UnreachableError("the gateway's log cannot be read", "")

    desk.run("commit two", "--detach")
    with monkeypatch.context() as patch:
        patch.setattr(Deployment, "gateway", desk.lab.machine())
        patch.setattr(Deployment, "gateway_client", unreadable)
        (record,) = desk.cli_json("runs", "attach")["runs"]
    assert record["outcome"] == "done"
    assert record["hosts"] is None
    assert len(record["work"]) == 1
    assert "log cannot be read" in record["notes"][0]


def test_what_the_set_up_and_the_user_changed_is_not_the_agents_work(desk, monkeypatch):
    monkeypatch.setenv(TOKEN, "made-up")
    setup = f'echo "$STAGE $FROM_SSHD ${TOKEN}" > generated'
    desk.declare(repos={"main": {"source": str(desk.app), "setup": setup, "env": {"STAGE": "test"}}})
    (desk.app / "unsaved").write_text("draft")
    prompt = f'echo "$(cat unsaved generated) ${TOKEN}" > $DEV/seen'
    record = desk.run(prompt, "--dirty", "--env", TOKEN, status=1)
    assert record["outcome"] == "no-changes"
    assert record["work"] == []
    assert record["passed"] == [TOKEN]
    assert (desk.agent.home / "seen").read_text() == "drafttest 1  made-up\n"
    places = [desk.lab.root, desk.lab.files.project.private(), desk.agent.root / "var", desk.agent.root / "run"]
    stored = [path for place in places for path in place.rglob("*")]
    assert [path for path in stored if path.is_file() and b"made-up" in path.read_bytes()] == []


def test_an_uncommitted_credential_goes_only_by_name(desk):
    sh(desk.app, "echo A=1 > .env; echo B=2 > .env.test")
    record = desk.run("cat .env* > $DEV/seen", "--dirty", "--send", ".env.test", status=1)
    assert (desk.agent.home / "seen").read_text() == "B=2\n"
    assert "Held back as credentials: .env (" in record["notes"][0]


def test_a_failed_set_up_says_why_and_starts_no_agent(desk):
    desk.declare(repos={"app": {"source": str(desk.app), "setup": "echo no such package; exit 7"}})
    record = desk.run("commit two", status=1)
    assert record["outcome"] == "setup-failed"
    assert record["detail"] == "the set-up exited with status 7: no such package"
    assert not (desk.agent.home / ".cache/arguments").exists()

    desk.declare(repos={"app": {"source": str(desk.app)}}, runs={"author": "Bot <bot@example.org>"})
    (again,) = desk.cli_json("run", "--resume", "last")["runs"]
    assert desk.git(f"log -1 --format='%s, %an' {again['work'][0]['ref']}") == "Add two, Bot"


def test_time_limit_keeps_the_work_and_a_resumed_run_goes_on_from_it(desk):
    first = desk.run("commit two; wait_for_go", "--timeout", "2s", status=1)
    assert first["outcome"] == "time-limit"
    assert first["work"][0]["commit_count"] == 1
    assert first["cost_usd"] == 0.25
    (second,) = desk.cli_json("run", "--resume", first["id"], "cost=1; commit three", "--timeout", "1h")["runs"]
    assert f"--resume={first['session']}" in (desk.agent.home / ".cache/arguments").read_text()
    assert second["resumes"] == first["id"]
    assert second["work"][0]["commit_count"] == 2
    assert second["cost_usd"] == 0.75


def test_drift_and_a_bad_credential_stop_it_before_anything_changes(desk, monkeypatch):
    (desk.agent.home / "signed-out").touch()
    refused = desk.cli("run", "--repo", desk.app, "commit two")
    assert refused.status == 1
    assert "cannot authenticate in agent: expired" in refused.err

    monkeypatch.setenv(TOKEN, "made-up")
    desk.lab.stored_firewall(GUEST)["options"]["policy_out"] = "ACCEPT"
    refused = desk.cli("run", "--repo", desk.app, "--env", TOKEN, "commit two")
    assert refused.status == 1
    assert "boundary is not the one that the stack declares" in refused.err
    assert desk.states() == []
    assert desk.agent.homes == {}
    assert list(desk.lab.deployment().host.vm(desk.lab.machine()).snapshots.times()) == []


@pytest.mark.parametrize("in_guest", [False, True])
def test_a_url_is_fetched_by_whoever_has_the_credential(desk, in_guest):
    sh(desk.app, f"git checkout -qb topic; {commit('aside')}; git checkout -q main")
    config = desk.root / "gitconfig" if not in_guest else desk.agent.home / ".gitconfig"
    with config.open("a") as file:
        file.write(f'[url "{desk.app}"]\ninsteadOf = git@forge.invalid:team/app.git\n')
    desk.agent.deliver_dotfiles(".profile", *[".gitconfig"] * in_guest)
    options = ["--in-guest"] if in_guest else []
    for branch, parent in (([], "one"), (["--branch", "topic"], "aside")):
        (record,) = desk.cli_json("run", "--repo", "git@forge.invalid:team/app.git", *options, *branch, "commit two")[
            "runs"
        ]
        (work,) = record["work"]
        assert work["commit_count"] == 1
        assert sh(record["checkout"]["repository"], f"git log -1 --format=%s {work['ref']}~") == parent


def test_work_in_a_submodule_is_collected_and_what_setup_did_there_is_not_work(desk):
    sh(desk.root, f"git init -qb main lib; cd lib; {commit('lib')}")
    desk.git("-c protocol.file.allow=always submodule add -q ../lib; git commit -qm lib")
    desk.declare(repos={"app": {"source": str(desk.app), "setup": "echo built > lib/built"}})
    assert desk.run("test -f lib/lib", status=1)["outcome"] == "no-changes"
    record = desk.run("echo changed > lib/lib; git tag v1")
    (work,) = record["work"]
    assert work["submodule"] == "lib"
    assert desk.git(f"-C lib show {work['ref']}:lib") == "changed"
    assert any(note.endswith("/tags/v1") for note in record["notes"])


def test_old_homes_go_unless_they_hold_work_or_cannot_be_searched(desk, monkeypatch):
    monkeypatch.setattr("agentvm.work.runs.workspace.KEPT_CHECKOUTS", 1)
    noted, damaged = (desk.run(each) for each in ("commit two; touch ~/notes", "commit two"))
    (desk.agent.checkout(damaged) / ".git/index").write_text("damaged")
    _, *newest = [desk.run("commit two") for _ in range(3)]
    assert desk.agent.homes.keys() == {record["checkout"]["name"] for record in (noted, damaged, *newest)}


BAD_INPUT = [
    (["do it"], "there is no repository"),
    (["--repo", "APP"], "the prompt: is missing"),
    (["--repo", "APP", " "], "the prompt: is empty"),
    (["--repo", "APP", "do", "it"], "'do' is no guest"),
    (["--repo", "APP", "agent", "do", "it"], "several arguments"),
    (["--repo", "APP", "--guest", "nobody", "do it"], "there is no guest 'nobody'"),
    (["--repo", "/nowhere", "do it"], "/nowhere"),
    (["--repo", "ext::sh -c id", "do it"], "is not a repository's URL"),
    (["--repo", "https://me:secret@forge.example/a", "do it"], "has a user or a password"),
    (["--repo", "APP", "--branch", "topic", "do it"], "a branch can be chosen only for a URL"),
    (["--repo", "APP", "--timeout", "30", "do it"], "--timeout: '30' is not a time with a unit"),
    (["--repo", "APP", "--max-turns", "0", "do it"], "--max-turns: 0 is out of range"),
    (["--repo", "APP", "--max-cost", "nan", "do it"], "--max-cost: 'nan' is not an amount"),
    (["--repo", "APP", "--model", "--bare", "do it"], "--model: "),
    (["--repo", "https://forge.example/a", "--dirty", "do it"], "--dirty: "),
    (["--repo", "APP", "--in-guest", "do it"], "--in-guest: "),
    (["--resume", "abc"], "there has been no run yet"),
    (["--resume", "abc", "--fresh"], "--resume: "),
    (["--from", "HEAD", "--repo", "APP", "do it"], "--from: "),
    (["--resume", "abc", "--dirty"], "--resume: "),
    (["--pr", "--repo", "APP", "do it"], "remote"),
    (["--each", "absent.yaml"], "absent.yaml: No such file"),
]


def test_bad_input_is_named(desk):
    for arguments, cause in BAD_INPUT:
        refused = desk.cli("run", *(desk.app if word == "APP" else word for word in arguments))
        assert refused.status == 2, (cause, refused)
        assert cause in refused.err, (cause, refused)
        assert "secret" not in refused.err, (cause, refused)


def test_a_prompt_from_standard_input_is_bounded_text(desk, agentvm, monkeypatch):
    assert "has over 200000 characters" in desk.cli("run", "--repo", desk.app, "-", stdin="x" * 10**6).err
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")  # As in any locale but C.
    refused = agentvm("run", "--repo", desk.app, "-", cwd=desk.lab.root, input="café", encoding="latin-1")
    assert refused.returncode == 2, refused
    assert "the prompt: is not text" in refused.stderr, refused
