"""Going on with a run, wherever its checkout and its conversation now are."""

import re

from agentvm.work.code import lfs_server, public_https
from agentvm.work.runs.queue import Queue
from agentvm.work.runs.record import Records
from tests.support.git_shell import commit, sh


def remove_home(desk, record):
    Queue(desk.agent).homes("remove", record["checkout"]["name"])


def told(guest, what):
    return (guest.home / ".cache" / what).read_text()


def changed(desk, *options):
    return re.findall(r"^\+\+\+ b/(.*)", desk.cli("runs", "diff", *options).out, re.MULTILINE)


def test_it_goes_on_in_another_guest_with_its_branch_uncommitted_work_and_conversation(desk):
    second = desk.add_guest("second")
    desk.declare_app(setup="test ! -e two")
    first = desk.run("git checkout -qb topic; commit two; echo draft > draft", "--guest", "agent")
    prompt = "cost=1; (git status --short --branch; git log --format=%s) > $DEV/seen; commit three"
    resumed = desk.resume(first["id"], prompt, "--guest", "second")
    assert (second.home / "seen").read_text().splitlines() == ["## topic", "?? draft", "Add two", "one"]
    assert f"--resume={first['session']}" in told(second, "arguments")
    assert resumed["cost_usd"] == 0.75
    assert "The set-up exited with status 1, and the agent went on without it." in resumed["notes"]
    assert changed(desk) == ["three"]
    assert changed(desk, "--whole") == ["draft", "three", "two"]


def test_without_its_conversation_the_agent_is_told_what_came_before(desk):
    first = desk.run("commit two")
    remove_home(desk, first)
    (Records(desk.lab.files).directory(first["id"]) / "session.tar").unlink()
    resumed = desk.resume("last", "commit three")
    assert "> You were asked earlier: commit two" in told(desk.agent, "prompt")
    assert resumed["work"][0]["commit_count"] == 2
    assert resumed["cost_usd"] == 0.25


def test_the_advice_of_a_refused_rollback_works_and_the_runs_go_on_after_it(desk, rollbacks):
    first, second = desk.run("commit two"), desk.run("commit three; echo note > ~/notes")
    sh(desk.agent.checkout(first), commit("late"))
    refused = desk.cli("rollback", "base").err
    pulled = desk.cli(*re.search(r"`agentvm (pull[^`]+)` fetches", refused)[1].split())
    assert "late" in pulled.out, pulled
    assert "notes" in desk.cli(*re.search(r"`agentvm (salvage[^`]+)`", refused)[1].split()).out
    assert desk.cli("rollback", "base").status == 0

    runs = desk.cli_json("run", "--resume", first["id"], "--resume", second["id"], "commit more")["runs"]
    assert [[each["path"] for each in run["work"][0]["files"]] for run in runs] == [["more", "two"], ["more", "three"]]


def test_it_goes_on_from_the_owners_amended_or_merged_commit(desk):
    first = desk.run("commit two")
    desk.git(f"checkout -qb review {first['result']}; echo mine > mine; git add mine; git commit -q --amend -m both")
    resumed = desk.resume("last", "--from", "HEAD", "test -e mine && commit three")
    assert f"--resume={first['session']}" in told(desk.agent, "arguments")
    assert changed(desk) == ["three"]
    assert changed(desk, "--whole") == ["mine", "three", "two"]
    assert changed(desk, first["id"]) == ["two"]
    assert desk.cli_json("runs", "merge")["commit_count"] == 1
    assert desk.git("rev-parse HEAD") == resumed["result"]
    desk.resume("last", "--from", "HEAD", "commit four")
    assert changed(desk) == ["four"]
    assert "is no commit" in desk.cli("run", "--resume", "last", "--from", "absent").err


def test_what_an_agent_committed_makes_this_computer_fetch_nothing(desk, monkeypatch):
    fetched = []
    monkeypatch.setattr(public_https, "fetch_commit", lambda *arguments: fetched.append(arguments))
    monkeypatch.setattr(lfs_server, "download", lambda *arguments: fetched.append(arguments))
    first = desk.run(f"""
        git config -f .gitmodules submodule.lib.path lib
        git config -f .gitmodules submodule.lib.url https://forge.invalid/secret
        git config -f .lfsconfig lfs.url https://forge.invalid/secret
        echo '*.bin filter=lfs' > .gitattributes
        printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{"a" * 64}\\nsize 1\\n' > a.bin
        git add .; mkdir lib; git update-index --add --cacheinfo 160000,{"b" * 40},lib; git commit -qm bait
    """)
    remove_home(desk, first)
    notes = "\n".join(desk.resume("last", "commit two")["notes"])
    desk.resume("last", "--from", first["result"], "commit two")
    assert fetched == []
    assert "The submodule lib was not sent" in notes
    assert "an agent may have chosen its server" in notes
