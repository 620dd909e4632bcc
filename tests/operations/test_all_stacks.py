"""`status`, `run` and `runs` over a stack on each of three nodes, whose guests run without a VM."""

import copy
import json
import shutil
import threading

import pytest
import yaml

from agentvm.agents import AGENTS
from agentvm.agents.agent import Launch
from agentvm.errors import UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.operations import all_stacks, run, tend, watch
from agentvm.project import StackFiles
from agentvm.work.runs import workspace
from agentvm.work.runs.attempts import Attempts
from agentvm.work.runs.queue import Queue
from tests.support.git_shell import commit, sh
from tests.support.paths import ROOT
from tests.support.pve.endpoints import NODES, Endpoints, three_nodes
from tests.support.runs.guest import Guest

pytestmark = three_nodes


class Killed(BaseException):
    """Imitates a kill signal: agentvm catches this nowhere."""


class Cluster:
    """A project with a stack for each node, which is named after it and has a running guest named `agent`."""

    def __init__(self, lab, cli, root):
        self.cli, self.root, self.app, self.pve = cli, root, root / "app", lab.pve
        self.endpoints, self.labs, self.guests = Endpoints(lab.pve), {}, {}
        sh(root, f"git init -qb main app; cd app; {commit('one')}")
        for number, node in enumerate(NODES, 1):
            self.labs[node] = each = copy.copy(lab)  # `lab` itself stays, as a stack that has never been up.
            each.files = StackFiles(lab.files.project, node)
            each.host = lab.host | {"endpoint": self.endpoints.of(node), "node": node}
            each.template, each.guests = (
                lab.template | {"id": 9000 + 10 * number, "address": f"192.0.2.{100 + number}"},
                {},
            )
            shutil.copy(lab.pve.ca_file, each.files.file.with_name(f"{node}.ca.pem"))
            self.add_guest(node, "agent")

    def add_guest(self, node, name, **keys):
        number = 210 + len(self.guests)
        self.labs[node].guests[name] = {"id": number, "address": f"192.0.2.{number}", **keys}
        self.labs[node].plant_guest(name=name, running=True)
        self.guests[node, name] = Guest(self.root / node / name, name)

    def declare(self, node, **sections):
        document = yaml.safe_load((file := self.labs[node].files.file).read_text())
        document["config"] |= {f"agentvm:{name}": keys for name, keys in sections.items()}
        file.write_text(yaml.safe_dump(document))

    def switch(self, node, *, on):
        (self.endpoints.switch_on if on else self.endpoints.switch_off)(node)
        for guest in (guest for (place, _), guest in self.guests.items() if place == node):
            guest.answers = on

    def let_go(self):
        for guest in self.guests.values():
            (guest.home / "go").touch()

    def jobs(self, *jobs):
        """Return the arguments that deal these jobs."""
        (file := self.root / "jobs.yaml").write_text(json.dumps(jobs))
        return ["run", "--all-stacks", "--each", file, "--repo", self.app]

    def json(self, *arguments, status=0):
        ended = self.cli(*arguments, "--json")
        assert ended.status == status, ended
        return json.loads(ended.out)

    def assert_each_ran_once(self, *names):
        """Return the stack of each job, after checking the records and the guests' checkouts."""
        assert self.cli("runs", "attach", "--all-stacks").status == 0
        runs = self.json("runs", "--all-stacks")["runs"]
        assert sorted((run["prompt"], run["outcome"]) for run in runs) == [(f"commit {each}", "done") for each in names]
        subjects = sh(self.app, "git log --all --format=%s").splitlines()
        assert [subjects.count(f"Add {name}") for name in names] == [1] * len(names)
        assert not list(self.labs["pve1"].files.project.private("dealing").glob("*.json"))
        return [run["stack"] for run in sorted(runs, key=lambda run: run["prompt"])]


@pytest.fixture
def cluster(cli, lab, tmp_path_factory, monkeypatch):
    root = tmp_path_factory.mktemp("cluster")
    (root / "gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(root / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.chdir(lab.root)
    monkeypatch.setattr("agentvm.hosts.proxmox.trust.destinations.is_allowed", lambda *_: True)  # `init` sees to it.
    cluster = Cluster(lab, cli, root)
    monkeypatch.setattr(Deployment, "ssh", lambda self, machine, _: cluster.guests[self.files.name, machine.name])
    yield cluster
    for guest in cluster.guests.values():
        guest.switch_off()


def places(report):
    return [(run["stack"], run["guest"]) for run in sorted(report["runs"], key=lambda run: run["prompt"])]


def at_call(patch, owner, name, number, action, *, done):
    """Call `action` at the given call of a function, after that call if `done`, and otherwise in its place."""
    real, calls = getattr(owner, name), []

    def replacement(*arguments, **options):
        calls.append(name)
        result = real(*arguments, **options) if done or len(calls) != number else None
        return action() if len(calls) == number else result

    patch.setattr(owner, name, replacement)


def lose(cluster, node):
    def go_down():
        cluster.switch(node, on=False)
        raise UnreachableError("the connection broke", "wait")

    return go_down


def kill():
    raise Killed


def test_status_shows_the_nodes_that_answer_and_names_the_others(cluster, monkeypatch):
    assert [each["stack"] for each in cluster.json("status", "--all-stacks")["stacks"]] == list(NODES)
    cluster.switch("pve1", on=False)

    report, text = cluster.json("status", "--all-stacks", status=3), cluster.cli("status", "--all-stacks")

    assert [(each["stack"], each["guests"][0]["state"]) for each in report["stacks"]] == [
        ("pve2", "running"),
        ("pve3", "running"),
    ]
    assert [(each["stack"], each["cause"]) for each in report["failed"]] == [
        ("pve1", f"{cluster.endpoints.of('pve1')} cannot be reached")
    ]
    assert "Stack pve3, on Proxmox node pve3" in text.out
    assert "has been up on this computer: lab." in text.err
    for arguments in (["status", "-s", "pve2"], ["-s", "pve2", "runs"], ["runs", "-s", "pve2", "attach"]):
        assert "do not go together" in cluster.cli(*arguments, "--all-stacks").err


def test_nodes_that_hang_are_waited_for_together_and_not_for_ever(cluster, monkeypatch):
    together, release = threading.Barrier(len(NODES)), threading.Event()
    monkeypatch.setattr(all_stacks, "PATIENCE", 1)
    monkeypatch.setattr(all_stacks, "require_online", lambda *_, **__: (together.wait(), release.wait()))

    report = cluster.json("status", "--all-stacks", status=3)

    assert together.n_waiting == 0  # All three were being asked at once.
    assert [each["cause"] for each in report["failed"]] == ["it did not answer in 1 s"] * 3
    release.set()


def test_stacks_that_hang_give_up_their_turns_to_the_rest_of_a_hundred(pve):
    stacks = all_stacks.Stacks({f"s{number}": number for number in range(100)})
    release = threading.Event()

    def question(number):
        if number < all_stacks.AT_ONCE:
            release.wait()
        return number

    answers = stacks.ask(question, 1)

    assert list(answers.values()) == list(range(all_stacks.AT_ONCE, 100))
    assert len(stacks.skipped) == all_stacks.AT_ONCE
    release.set()


def test_jobs_go_to_the_shortest_queues_and_are_then_found_by_their_ids(cluster, monkeypatch):
    cluster.add_guest("pve2", "second")
    cluster.add_guest("pve3", "special", reserved=True)
    (busy,) = cluster.json("run", "-s", "pve1", "--repo", cluster.app, "-d", "wait_for_go; commit z")["runs"]

    dealt = cluster.json(*cluster.jobs("commit a", "commit b", "commit c", {"prompt": "commit d", "guest": "special"}))

    assert places(dealt) == [("pve2", "agent"), ("pve3", "agent"), ("pve2", "second"), ("pve3", "special")]
    assert len({run["batch"] for run in dealt["runs"]}) == 1
    first, *_, last = (run["id"] for run in dealt["runs"])
    assert cluster.json("runs", "show")["id"] == last
    assert "+a" in cluster.cli("runs", "diff", first[:5]).out
    assert cluster.cli("runs", "merge", first, "--yes").status == 0
    assert (cluster.app / "a").exists()
    assert "no stack has a run 'zzz'" in cluster.cli("runs", "show", "zzz").err
    assert cluster.json("runs", "open", "--all-stacks", "--no-browser")["runs"][:2] == [busy["id"], first]
    assert [run["state"] for run in cluster.json("runs", "stop", busy["id"], last)["runs"]] == ["stopped", "done"]
    resumed = cluster.json("run", "--resume", busy["id"], "--resume", last, "commit again", "-d")["runs"]
    assert [(run["stack"], run["resumes"]) for run in resumed] == [("pve1", busy["id"]), ("pve3", last)]
    monkeypatch.setattr(watch, "INTERVAL", 0.1)
    cluster.let_go()
    watched = cluster.json("runs", "watch", "--all-stacks", "--until-idle")["runs"]
    assert [(run["stack"], run["state"]) for run in watched] == [("pve1", "done"), ("pve3", "done")]
    assert len(cluster.json("runs", "rm", first, resumed[0]["id"], "--force")["runs"]) == 2
    assert "pve3" in next(line for line in cluster.cli("runs", "--all-stacks").out.splitlines() if last in line)


def test_a_repository_that_is_tied_to_a_guest_waits_for_that_guest(cluster):
    cluster.declare("pve2", repos={"app": {"source": str(cluster.app), "guest": "agent"}})
    command = cluster.jobs("commit a", "commit b")
    cluster.switch("pve2", on=False)

    report = cluster.json(*command, status=3)

    assert report["runs"] == []
    assert [each["job"] for each in report["not_queued"]] == [1, 2]
    cluster.switch("pve2", on=True)
    assert places(cluster.json(*command)) == [("pve2", "agent")] * 2


def test_a_clean_guest_is_rolled_back_for_each_job_and_its_waiting_jobs_count_as_load(cluster, monkeypatch, request):
    lab, rollbacks = cluster.labs["pve1"], []

    def roll_back(deployment, machine, name, **_):
        shutil.rmtree(cluster.guests["pve1", "agent"].root / "var", ignore_errors=True)
        rollbacks.append((deployment.files.name, name))

    lab.guests["agent"]["clean"] = True
    lab.deployment().vm(lab.machine()).snapshots.take("base")
    monkeypatch.setattr("agentvm.operations.snapshots._restore_snapshot", roll_back)
    monkeypatch.setattr(tend, "INTERVAL", 0.1)
    for node in NODES[1:]:
        cluster.switch(node, on=False)
    # `wait_for_go` would leave a file in the guest, which counts as work and so bars the rollback.
    wait = f"until [ -e {cluster.root}/go ]; do sleep 0.02; done"
    request.addfinalizer((cluster.root / "go").touch)
    first = cluster.json(*cluster.jobs(f"{wait}; commit a", "commit b"), "-d")
    assert [run["state"] for run in first["runs"]] == ["queued", "waiting"]
    cluster.switch("pve2", on=True)

    assert places(cluster.json(*cluster.jobs("commit c", "commit d"), "-d")) == [("pve2", "agent")] * 2

    (cluster.root / "go").touch()
    assert [run["outcome"] for run in cluster.json("runs", "attach", "--all-stacks")["runs"]] == ["done"] * 4
    assert rollbacks == [("pve1", "base")] * 2


def test_a_comparison_stays_in_a_stack_that_has_its_agents_even_if_it_is_cut_in_two(cluster, monkeypatch):
    cluster.add_guest("pve3", "second")
    cluster.declare("pve3", template=cluster.labs["pve3"].template | {"agents": ["claude", "codex"]})
    for guest in cluster.guests.values():
        shutil.copyfile(ROOT / "tests/support/runs/codex.sh", program := guest.program.with_name("codex"))
        program.chmod(0o755)
    monkeypatch.setattr(AGENTS["codex"], "prepare", lambda *_: Launch())
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-openai")
    command = [*cluster.jobs({"prompt": "commit a", "agent": "claude,codex"}), "--env", "OPENAI_API_KEY", "-d"]
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        at_call(patch, Queue, "submit", 2, kill, done=False)
        cluster.cli(*command)

    runs = cluster.json(*command)["runs"]

    assert [(run["stack"], run["agent"]) for run in runs] == [("pve3", "claude"), ("pve3", "codex")]
    assert runs[0]["comparison"] == runs[1]["comparison"] is not None
    assert [run["passed"] for run in runs] == [[], ["OPENAI_API_KEY"]]


def test_a_job_that_no_stack_can_do_stops_the_whole_queue_before_any_node_is_asked(cluster):
    cluster.pve.log.clear()
    for job, said in (({"guest": "nobody"}, "there is no guest 'nobody'"), ({"agent": "codex"}, "have Codex")):
        ended = cluster.cli(*cluster.jobs("commit a", {"prompt": "commit b", **job}))
        assert ended.status == 2
        assert "job 2: " in ended.err
        assert said in ended.err
    cluster.declare("pve2", repos="damaged")
    assert "the stack pve2 cannot be read" in cluster.cli(*cluster.jobs("commit a")).err
    assert cluster.pve.log == []


def test_nodes_that_go_down_before_their_jobs_are_sent_leave_them_to_the_others(cluster, monkeypatch):
    cluster.switch("pve1", on=False)
    at_call(monkeypatch, workspace, "push", 1, lose(cluster, "pve2"), done=True)

    ended = cluster.cli(*cluster.jobs("commit a", "commit b"), "--json")

    assert ended.status == 0, ended
    assert "warning: pve1: " in ended.err
    assert "warning: pve2: " in ended.err
    assert [each["stack"] for each in json.loads(ended.out)["failed"]] == ["pve1", "pve2"]
    assert cluster.assert_each_ran_once("a", "b") == ["pve3", "pve3"]


@pytest.mark.parametrize("has_arrived", [True, False], ids=["arrived", "did-not"])
def test_a_job_that_may_have_arrived_is_dealt_again_only_once_that_is_known(cluster, monkeypatch, has_arrived):
    command = [*cluster.jobs("commit a", "commit b"), "-d"]
    at_call(monkeypatch, Queue, "submit", 1, lose(cluster, "pve1"), done=has_arrived)

    first, again = cluster.json(*command, status=3), cluster.json(*command, status=3)

    assert places(first) == [("pve2", "agent")]
    assert [run["id"] for run in again["runs"]] == [run["id"] for run in first["runs"]]
    assert "pve1 may have it" in again["not_queued"][0]["reason"]
    cluster.switch("pve1", on=True)
    assert cluster.json(*command)["not_queued"] == []
    assert cluster.assert_each_ran_once("a", "b")[1] == "pve2"


@pytest.mark.parametrize(
    ("owner", "name", "done"),
    [(Attempts, "finish", False), (run, "queue", True)],
    ids=["after-sending", "after-the-stacks-own-journal"],
)
def test_a_killed_command_is_finished_by_repeating_it(cluster, monkeypatch, owner, name, done):
    cluster.switch("pve3", on=False)
    command = [*cluster.jobs("commit a", "commit b"), "-d"]
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        at_call(patch, owner, name, 1, kill, done=done)
        cluster.cli(*command)
    cluster.switch("pve3", on=True)

    assert len(cluster.json(*command)["runs"]) == 2
    cluster.assert_each_ran_once("a", "b")


def test_two_jobs_that_are_the_same_are_not_taken_for_each_other_after_a_kill(cluster, monkeypatch):
    command = [*cluster.jobs("commit a", "commit a"), "-d"]
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        at_call(patch, Attempts, "finish", 1, kill, done=False)
        cluster.cli(*command)
    for node in NODES[1:]:
        cluster.switch(node, on=False)

    assert places(cluster.json(*command)) == [("pve1", "agent")] * 2
    assert len(cluster.json("runs", "-s", "pve1")["runs"]) == 2


def test_a_run_on_a_node_that_goes_down_stays_on_record_and_goes_on_afterwards(cluster):
    cluster.json(*cluster.jobs("wait_for_go; commit a", "commit b"), "-d")
    cluster.switch("pve1", on=False)
    cluster.guests["pve1", "agent"].crash()

    attached, listed = (cluster.json("runs", *more, "--all-stacks", status=3) for more in (["attach"], []))

    for report in (attached, listed):
        assert [(run["stack"], run["state"]) for run in report["runs"]] == [("pve1", "unknown"), ("pve2", "done")]
        assert [each["stack"] for each in report["failed"]] == ["pve1"]
    cluster.switch("pve1", on=True)
    cluster.cli("runs", "attach", lost := listed["runs"][0]["id"])
    assert cluster.json("run", "--resume", lost, "commit c")["runs"][0]["outcome"] == "done"
