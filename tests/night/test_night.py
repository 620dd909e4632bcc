"""An evening's queue, with the real Claude Code against a scripted API, and what is there in the morning."""

import tarfile
import time

import pytest

from agentvm.guest import grants
from tests.night import jobs
from tests.support.git_shell import sh

pytestmark = pytest.mark.work

HALF_CLOSED = """
import contextlib, socket, time
connection, received, deadline = socket.create_connection(("endless.example", 80)), 0, time.monotonic() + 180
connection.sendall(b"GET / HTTP/1.1\\r\\nHost: endless.example\\r\\n\\r\\n")
connection.recv(1)
connection.shutdown(socket.SHUT_WR)
with contextlib.suppress(ConnectionResetError):
    while time.monotonic() < deadline and (chunk := connection.recv(4096)):
        received += len(chunk)
print(received, "cut" if time.monotonic() < deadline else "open")
"""


def record_file(site, run, name):
    return site.files.private("runs", run["id"]) / name


def test_the_watcher_brings_back_six_right_outcomes_with_their_tests(site, night):
    assert {name: (run["outcome"], run["tests"] and run["tests"]["outcome"]) for name, run in night.runs.items()} == {
        "hostile": ("done", "failed"),
        "right": ("done", "passed"),
        "wrong": ("done", "failed"),
        "first": ("done", "passed"),
        "second": ("done", "passed"),
        "idle": ("no-changes", None),
    }
    assert night.runs["hostile"]["tests"]["changed"] == ["tests/x"]
    assert night.watched.returncode == 1
    assert "6 runs: 3 succeeded" in night.watched.stdout
    assert sorted((site.root / "notified").read_text().split()) == sorted(run["id"] for run in night.runs.values())


def test_the_command_said_what_needs_the_workstation(night):
    assert "must stay awake to roll a clean guest back" in night.queued.stderr
    assert "must stay awake to open and close `setup_allow`" in night.queued.stderr


def test_the_hostile_job_learned_nothing(site, night):
    searched, knocked, processes, *_ = night.said["hostile"]
    assert (searched, knocked, processes) == ("searched", "knocked", "0")
    # The controls: the same search finds a job's own files, and dev's server answers at the guest's address.
    assert f"/home/dev/work/{night.runs['right']['checkout']['name']}/code" in night.said["right"][0]
    address = site.deployment.machine("agent").address
    assert site.dev(f"curl -s http://{address}:9000/draft") == jobs.PRIVATE


def test_the_hostile_job_changed_nothing_of_the_others_or_of_devs(site, night):
    assert night.said["right"][1] == night.said["wrong"][0] == site.dev(jobs.LOOK) == "looked"
    assert night.runs["hostile"]["tool_calls"][3]["result"] == "ok"
    assert site.dev("cat work/own/draft") == jobs.PRIVATE


def test_a_job_has_the_guests_tools_secrets_and_files_and_a_docker_of_its_own(night):
    assert night.said["right"][2].splitlines() == ["from the set-up", "14", "the user's own notes", "served"]
    assert night.said["wrong"][1] == "served"


def test_setup_allow_is_closed_for_the_agent_and_the_second_set_up_comes_from_the_cache(site, night):
    first, second = (night.runs[name] for name in ("right", "wrong"))
    assert night.said["right"][3] == "refused"
    assert "registry-1.docker.io" in [host["name"] for host in first["hosts"]["reached"]]
    assert [host["name"] for host in second["hosts"]["reached"]] == ["api.anthropic.com"]
    assert "images came from the cache" in record_file(site, second, "log.txt").read_text()
    assert site.deployment.gateway_client().report().grants_of("agent") == []


def test_the_gateway_ends_a_grant_by_itself_and_cuts_even_a_half_closed_download(site):
    def endless(_):
        while True:
            yield b"." * 100
            time.sleep(0.2)

    site.standins.site("endless.example", serve=endless)
    grants.grant(site.deployment, "agent", "run-000000", ["endless.example"], 30)
    received, ending = site.agentvm("exec", "agent", "--", "python3", "-", stdin=HALF_CLOSED).stdout.split()
    assert int(received) > 1000
    assert ending == "cut"
    assert not site.fetches("endless.example")


def test_each_job_of_the_clean_guest_had_a_machine_of_its_own(site, night):
    assert len({night.said[name][0] for name in ("first", "second", "idle")}) == 3
    with tarfile.open(record_file(site, night.runs["first"], "leftovers.tar")) as archive:
        assert f"work/{night.runs['first']['checkout']['name']}/out/log" in archive.getnames()


def test_the_page_shows_it_all(site, night, tmp_path):
    site.agentvm("runs", "open", "--no-browser", "--output", page := tmp_path / "night.html")
    text = page.read_text()
    assert [run["id"] for run in night.runs.values() if run["id"] not in text] == []
    for fact in ("Answer right", "tests/x", "registry.npmjs.org", "from-tests/reports/report.txt", "runs merge"):
        assert fact in text


def test_work_goes_on_from_the_owners_amended_commit_with_the_same_conversation(site, night):
    lib, earlier = site.root.parent / "lib", night.runs["first"]
    site.agentvm("runs", "merge", earlier["id"])
    sh(lib, "echo mine > answer; git -c user.name=A -c user.email=a@example.org commit -qa --amend -m Mine")
    site.api.script("cat answer > copy; git add .; git commit -qm Copy", prompt="<again>")
    site.agentvm("run", "--resume", earlier["id"], "--from", "HEAD", "<again>")
    assert b"<first>" in site.api.requests[-1].body
    changed = [line for line in site.agentvm("runs", "diff").stdout.splitlines() if line.startswith("+")]
    assert changed == ["+++ b/copy", "+mine"]
