import datetime
import json
from pathlib import Path

import pytest

from agentvm.hosts.local import LocalHost
from agentvm.operations import setup
from agentvm.project import forges
from tests.support.publisher import serving


@pytest.fixture
def run(cli, monkeypatch):
    with serving() as server:
        monkeypatch.setattr(forges, "GITHUB_META", f"{server.url}/meta")
        server.pages["/meta"] = json.dumps({"git": ["198.51.100.0/24"]})
        cli("init")
        cli.pages = server.pages
        yield cli


def test_refresh_shows_what_changed(run):
    assert run("forges", "refresh").out.startswith("+ 198.51.100.0/24\nWrote firewall/forges/github.txt. Review")
    assert "Only its date is new" in run("forges", "refresh", "github").out


def test_refresh_takes_a_users_list_and_prints_json(run):
    Path("mine").write_text("203.0.113.5\n")

    assert json.loads(run("forges", "refresh", "gitea", "--from", "mine", "--json").out) == {
        "forge": "gitea",
        "file": "firewall/forges/gitea.txt",
        "ranges": ["203.0.113.5/32"],
        "added": ["203.0.113.5/32"],
        "removed": [],
    }


@pytest.mark.parametrize(
    "arguments", [("gitea",), ("--from", "mine"), ("../up", "--from", "mine"), ("gitea", "--from", "absent")]
)
def test_bad_arguments_write_nothing(run, arguments):
    Path("mine").write_text("203.0.113.5\n")

    result = run("forges", "refresh", *arguments)

    assert result.status == 2
    assert "\nfix: " in result.err
    assert not Path("firewall").exists()


def test_a_failed_fetch_exits_3(run):
    run.pages["/meta"] = 503

    assert run("forges", "refresh").status == 3


@pytest.mark.parametrize(
    ("name", "days", "entry", "result", "fix"),
    [
        ("github", 90, "198.51.100.0/24", "ok", ""),
        ("github", 91, "198.51.100.0/24", "warning", "`agentvm forges refresh`"),
        ("gitea", 400, "198.51.100.0/24", "warning", "`agentvm forges refresh gitea --from FILE`"),
        ("by-hand", None, "198.51.100.0/24", "ok", ""),
        ("by-hand", None, "10.0.0.1", "problem", "remove it"),
    ],
)
def test_doctor_warns_of_a_stale_list(run, monkeypatch, name, days, entry, result, fix):
    monkeypatch.setattr(LocalHost, "diagnose", lambda *_: [])
    monkeypatch.setattr(setup, "diagnose", lambda *_: [])
    date = f"# fetched: {datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days)}\n" if days else ""
    Path("firewall/forges").mkdir(parents=True)
    Path(f"firewall/forges/{name}.txt").write_text(date + entry)

    doctor = run("doctor", "--json")

    (finding,) = [finding for finding in json.loads(doctor.out)["findings"] if finding["name"] == "forges"]
    assert finding["result"] == result
    assert doctor.status == int(result == "problem")
    assert fix in (finding["fix"] or "")
