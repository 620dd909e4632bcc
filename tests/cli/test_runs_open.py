"""`agentvm runs open`: its options, its file and its browser."""

import json
import os
import stat
from pathlib import Path

import pytest

from agentvm import files
from agentvm.project import Project, edit, scaffold
from agentvm.waiting import eventually
from agentvm.work.page import browser, render
from tests.support.page.store import Store


@pytest.fixture
def store(tmp_path, monkeypatch):
    scaffold.create(scaffold.new_stack(tmp_path, "local"), scaffold.LOCAL_STACK)
    edit.set_key(Project(tmp_path).stack(), ("host", "uplink"), False)
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(browser, "SNAP_PROGRAMS", tmp_path / "snap")
    made = Store(tmp_path, Project(tmp_path).stack())
    made.add("aaa111", start=-5000)
    made.add("bbb222")
    return made


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Installs a desktop whose browser does nothing, and returns a function that gives its URL and its environment."""
    seen = tmp_path / "seen"
    script = f'#!/bin/sh\necho noise; (echo "$@"; env) >{seen}.part; mv {seen}.part {seen}\n'
    files.write(tmp_path / "bin/xdg-open", script, 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("DISPLAY", ":99")
    return lambda: eventually(seen.exists, timeout=10) and seen.read_text().splitlines()


def open_json(cli, *arguments):
    ended = cli("runs", "open", "--json", *arguments)
    assert ended.status == 0, ended
    return json.loads(ended.out)


@pytest.mark.parametrize(
    ("arguments", "runs"), [([], ["bbb222"]), (["--all"], ["aaa111", "bbb222"]), (["aaa", "aaa1"], ["aaa111"])]
)
def test_the_arguments_choose_the_runs(cli, store, arguments, runs):
    assert open_json(cli, *arguments)["runs"] == runs


def test_with_no_browser_the_page_is_written_for_the_user_alone(cli, store):
    ended = cli("runs", "open")
    assert ended.status == 0
    assert "There is no browser here" in ended.err
    assert stat.S_IMODE(Path(ended.out.strip()).stat().st_mode) == 0o600
    assert "Not on this page: 1 other run." in Path(ended.out.strip()).read_text()


def test_the_browser_gets_the_page_and_not_the_token(cli, store, opened, monkeypatch):
    monkeypatch.setenv("PROXMOX_VE_API_TOKEN", "made-up")
    assert open_json(cli, "--output", "my page.html")["opened"]
    url, *variables = opened()
    assert url == (store.root / "my page.html").as_uri()
    assert "DISPLAY=:99" in variables
    assert "PROXMOX_VE_API_TOKEN=made-up" not in variables


@pytest.mark.parametrize("name", ["ANTHROPIC_CUSTOM_HEADERS", "OPENAI_ADMIN_KEY"])
def test_the_browser_gets_no_variable_of_an_agents_provider(cli, store, opened, monkeypatch, name):
    monkeypatch.setenv(name, "made-up")
    open_json(cli)
    assert f"{name}=made-up" not in opened()


def test_the_first_installed_command_in_browser_is_used(cli, store, opened, monkeypatch):
    monkeypatch.setenv("BROWSER", "not-installed:xdg-open --url=%s --new")
    page = Path(open_json(cli)["page"])
    assert opened()[0] == f"--url={page.as_uri()} --new"


def test_no_browser_starts_none(cli, store, opened):
    assert not open_json(cli, "--no-browser")["opened"]


def test_a_snap_gets_a_page_outside_hidden_directories(cli, store, opened, monkeypatch):
    files.write(store.root / "snap/firefox", "")
    monkeypatch.setattr(Path, "home", lambda: store.root / "home")
    assert open_json(cli)["page"] == str(store.root / "home/agentvm-runs-local.html")


def test_too_many_runs_are_cut_to_the_newest(cli, store, monkeypatch):
    monkeypatch.setattr(render, "MAX_RUNS", 1)
    ended = cli("runs", "open", "--all", "--json")
    assert json.loads(ended.out)["runs"] == ["bbb222"]
    assert "the newest 1 of 2 runs" in ended.err


def test_a_guest_that_does_not_answer_is_on_the_page_and_in_the_status(cli, store):
    store.add("ccc333", outcome=None)
    ended = cli("runs", "open")
    assert ended.status == 3
    assert "The runs of agent could not be collected" in Path(ended.out.strip()).read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["zzz"], "there is no run 'zzz'"),
        (["aaa", "--all"], "takes no ID"),
        (["--output", "stacks"], "is not a regular file"),
    ],
)
def test_bad_arguments_are_refused(cli, store, arguments, words):
    ended = cli("runs", "open", *arguments)
    assert ended.status == 2
    assert words in ended.err


@pytest.mark.system
def test_a_run_that_has_ended_is_collected_and_shown(desk):
    assert "There has been no run yet" in Path(desk.cli_json("runs", "open", "--no-browser")["page"]).read_text()
    desk.run("commit first", "--detach")

    def is_shown():
        return "<td>+first</tr>" in Path(desk.cli_json("runs", "open", "--no-browser")["page"]).read_text()

    assert eventually(is_shown, timeout=60)
