"""Tests of how the watcher's process begins and ends."""

import shutil
import signal
import subprocess

import pytest

from agentvm.operations import tend, watch
from agentvm.work.runs.follow import CollectionResult
from tests.support.paths import AGENTVM


@pytest.fixture
def start(office):
    """Return a function that starts a watcher, and returns it once it has printed the expected line."""
    started = []

    def run(*options, says="Watching"):
        started.append(child := subprocess.Popen([AGENTVM, "runs", "watch", *options], stderr=subprocess.PIPE))
        assert says in child.stderr.readline().decode()
        return child

    yield run
    for child in started:
        child.kill()
        child.communicate()


@pytest.mark.system
def test_a_stack_has_one_watcher_and_sigterm_ends_it(office, start):
    assert not watch.is_watching(office.files)
    first = start()
    assert watch.is_watching(office.files)
    assert start(says="already has a watcher").wait(60) == 1
    first.terminate()
    assert first.wait(60) == 0
    assert not watch.is_watching(office.files)


@pytest.mark.system
def test_a_service_takes_over_from_a_watcher_that_was_killed(start):
    first, service = start(), start("--as-service", says="Waiting")
    first.kill()
    assert b"Watching" in service.stderr.readline()


def test_sigterm_lets_the_round_finish(office, cli, monkeypatch):
    def interrupted_round(_):
        signal.raise_signal(signal.SIGTERM)
        office.store(outcome="done")
        return CollectionResult()

    monkeypatch.chdir(office.lab.root)
    monkeypatch.setattr(tend, "tend", interrupted_round)
    office.store()
    office.store("bbbbbb")
    ended = cli("runs", "watch", "--until-idle")
    assert office.records.load("aaaaaa").notified
    assert "1 succeeded, 1 not ended" in ended.out
    assert ended.status == 3


def test_it_ends_when_the_stack_is_removed_and_makes_nothing_anew(office, monkeypatch):
    private = office.files.private()
    monkeypatch.setattr(watch._Sigterm, "sleep", lambda *_: shutil.rmtree(private))
    assert watch.watch(office.files, print) == []
    assert not private.exists()


def test_a_service_whose_project_has_gone_does_not_fail(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTVM_PROJECT", str(tmp_path / "gone"))
    ended = cli("runs", "watch", "--stack", "lab", "--as-service")
    assert ended.status == 0
    assert "nothing to watch" in ended.err


@pytest.mark.system
def test_a_service_outlasts_a_missing_stack_file(office, start):
    office.files.file.unlink()
    service = start("--stack", "lab", "--as-service")
    assert b"runs are not being collected" in service.stderr.readline()
    assert watch.is_watching(office.files)


@pytest.mark.parametrize(
    ("options", "words"), [((), "agentvm up"), (("--install", "--until-idle"), "do not go together")]
)
def test_bad_input(cli, lab, monkeypatch, options, words):
    monkeypatch.chdir(lab.root)
    ended = cli("runs", "watch", *options)
    assert ended.status == 2
    assert words in ended.err
