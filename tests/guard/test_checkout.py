"""What a run may do in its own checkout, as the real job runner's code names it."""

import importlib
import os
import pwd
import sys
from contextlib import contextmanager

import pytest

from agentvm import data
from agentvm.guard import hook, policy
from agentvm.guard.denial import DeniedError
from tests.support.git_shell import sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only guests have runs, and they run Linux")

LAYOUT = """
git init -q other; echo THEIRS=1 > other/.env
git init -q plain
git init -q own; cd own; mkdir src pushed
echo PUSHED=1 > .env.test; echo DEEP=1 > pushed/.env; echo A=1 > .env.example
"""
MADE_BY_THE_RUN = """
cp .env.example .env; echo B=2 > src/.env.local; cp .env.test .env.copy
ln ../other/.env .env.hard; ln -s ../other/.env .env.soft; ln -s ../other link
mkdir node_modules; echo C=3 > node_modules/.env
git init -q nested
mkdir pointer; echo 'gitdir: ../../other/.git' > pointer/.git
git init -q redirected; git -C redirected config core.worktree "$PWD/../other"
"""


class Guest:
    def __init__(self, root):
        self.root, self.home, self.own = root, root / "home", root / "home/work/own"
        (root / "run").mkdir()
        self.own.parent.mkdir(parents=True)
        sh(self.own.parent, LAYOUT)
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(data.CLOUD_INIT / "guest/jobs")
            patch.setattr(sys, "dont_write_bytecode", True)
            self.runner = importlib.import_module("agentvm_checkout")
        user = pwd.struct_passwd((*pwd.getpwuid(os.getuid())[:5], str(self.home), "/bin/sh"))
        self._account = self.runner.Account(user)

    @contextmanager
    def job(self, name="own"):
        """Claim a checkout in a /run that lasts as long as the job, as its sandbox's does."""
        with self.runner.Checkout(self._account, f"work/{name}", self.root / f"{name}.json").claimed(self.root / "run"):
            yield
        (self.root / "run/agentvm-run.json").unlink(missing_ok=True)

    def host_the_guard(self, monkeypatch):
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setattr(policy, "IN_GUEST", True)
        monkeypatch.setattr(policy, "RUN_FILE", self.root / "run/agentvm-run.json")
        return self

    def denying_rule(self, command=None, tool="Bash", cwd=".", **arguments):
        try:
            hook.check_tool_call(tool, arguments or {"command": command}, os.path.normpath(self.own / cwd))
        except DeniedError as denial:
            return denial.rule
        return None


@pytest.fixture
def guest(tmp_path, monkeypatch):
    return Guest(tmp_path.resolve()).host_the_guard(monkeypatch)


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    guest = Guest(tmp_path_factory.mktemp("guest").resolve())
    with guest.job():
        sh(guest.own, MADE_BY_THE_RUN)
        yield guest


@pytest.fixture
def running(_running, monkeypatch):
    return _running.host_the_guard(monkeypatch)


@pytest.mark.parametrize(
    "command",
    [
        "git clean -fdx",
        "git reset --hard HEAD~1",
        "git restore .",
        "git checkout -- src/",
        "git switch -f main",
        "git diff --name-only | xargs git restore",
        "rm -rf nested",
        "git ls-files -o | xargs rm",
        "rm -rf *",
        "cd src && git --no-pager clean -fd",
        "git -C ~/work/own clean -fd",
        "git -C nested reset --hard",
        "timeout 5 bash -c 'git clean -fd'",
        "git submodule foreach git clean -fd",
        "cat .env src/.env.local",
        "set -a; . ./.env; npm test",
        "export $(grep -v '^#' .env | xargs)",
        "sed -i s/1/2/ .env",
        "cp .env.example .env.new && cat .env.new",
        "python3 -c \"print(open('.env').read())\"",
        "cp -r ../plain/. copy; mv pushed renamed",
        "cd ../other && git status",
    ],
)
def test_a_run_may_clean_restore_and_read_what_it_wrote(running, command):
    assert running.denying_rule(command) is None


@pytest.mark.parametrize(
    "command",
    [
        "cd ../other && git clean -fd",
        "git -C ../other reset --hard",
        "git -C link restore .",
        "git -C link/../plain clean -fd",
        "ln -s ../other new && cd new && git clean -fd",
        "git -C pointer reset --hard",
        "git -C redirected clean -fd",
        "git config core.worktree ../../other && git clean -fd",
        "git --work-tree=../other clean -fd",
        "git --git-dir=../other/.git -c alias.x='reset --hard' x",
        "GIT_WORK_TREE=../other git clean -fd",
        "export GIT_DIR=../other/.git; git reset --hard",
        'cd "$(compute)" && git clean -fd',
        'cd "$(compute)/.." && git clean -fd',
        "cd ../other; false && cd ../own; git clean -fd",
        "while true; do git clean -fd; cd ../other; done",
        "env -C ../other git clean -fd",
        "uv run --directory ../other git clean -fd",
        "find ../other -name src -execdir git clean -fd \\;",
        "unknown-wrapper ../other git clean -fd",
        "python3 -c \"import subprocess; subprocess.run(['git', 'clean', '-fd'], cwd='../other')\"",
        "mv ../plain .",
        "rm -rf ../other",
        "cd ../other && git ls-files -o | xargs rm",
        "rm -rf .git/objects",
        "rm -rf ~/work/own",
        "git worktree remove -f ../other",
        "git push --force",
        "git branch -D main",
        "git stash clear",
    ],
)
def test_other_checkouts_and_commits_stay_protected(running, command):
    assert running.denying_rule(command) == "git"


@pytest.mark.parametrize(
    "command",
    [
        "cat .env.test",
        "cat pushed/.env",
        "cat .env.copy",
        "cat .env.hard",
        "cat .env.soft",
        "cat link/.env",
        "cat ../other/.env",
        "cat node_modules/.env",
        "cat ~/.env",
        "cat ~/.ssh/id_ed25519",
        'cat "$(compute)/.env"',
        'cat "$(compute)/../.env"',
        "cd ../other; false && cd ../own; cat .env",
        "grep -r --include=.env KEY ..",
        "find . -name '.env*' | xargs cat",
        "cp -r ../other copy",
        "mv pushed renamed && cat renamed/.env",
        "ssh host cat .env",
        "scp host:app/.env fetched",
        "git show main:.env",
        "git add -f .env",
    ],
)
def test_files_that_the_run_did_not_write_stay_protected(running, command):
    assert running.denying_rule(command) == "credentials"


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("Read", {"file_path": ".env"}, None),
        ("Edit", {"file_path": ".env"}, None),
        ("Grep", {"pattern": "A", "path": ".env"}, None),
        ("Read", {"file_path": ".env.test"}, "credentials"),
        ("Grep", {"pattern": "A", "path": "..", "glob": "**/.env"}, "credentials"),
        ("Write", {"file_path": ".git/hooks/pre-commit"}, "settings"),
        ("Write", {"file_path": "/var/log/agentvm/tools.jsonl"}, "settings"),
        ("Write", {"file_path": "../../../run/agentvm-run.json"}, "settings"),
    ],
)
def test_file_tools(running, tool, arguments, rule):
    assert running.denying_rule(tool=tool, **arguments) == rule


def test_the_working_directory_does_not_choose_the_checkout(running):
    assert running.denying_rule("git clean -fd", cwd="../other") == "git"
    assert running.denying_rule(tool="Read", cwd="../other", file_path=".env") == "credentials"


def test_the_workstation_has_no_own_checkout(running, monkeypatch):
    monkeypatch.setattr(policy, "IN_GUEST", False)
    assert running.denying_rule("git clean -fd") == "git"


def test_the_checkout_is_the_jobs_only_while_it_runs(guest):
    with guest.job():
        assert guest.denying_rule("git clean -fd") is None
    assert guest.denying_rule("git clean -fd") == "git"
    with guest.job("other"):
        assert guest.denying_rule("git clean -fd") == "git"


def test_a_link_in_the_checkouts_place_gains_nothing(guest):
    with guest.job():
        sh(guest.own.parent, "mv own away; ln -s other own")
        assert guest.denying_rule("git clean -fd") == "git"
        assert guest.denying_rule("cat .env") == "credentials"


def test_a_resumed_run_keeps_its_own_files_but_not_those_that_came_meanwhile(guest):
    with guest.job():
        sh(guest.own, "echo A=2 > .env; echo B=2 > .env.local; rm .env.test; mkfifo .env.pipe")
    sh(guest.own, "echo SECRET=1 >> .env.local; echo SECRET=2 > .env.prod")
    with guest.job():
        sh(guest.own, "echo RESTORED=1 > .env.test")
        assert guest.denying_rule("cat .env") is None
        assert guest.denying_rule("cat .env.local") == "credentials"
        assert guest.denying_rule("cat .env.prod") == "credentials"
        assert guest.denying_rule("cat .env.test") == "credentials"


def test_a_job_whose_record_cannot_be_written_runs_under_the_stricter_rules(guest):
    (guest.root / "own.json.new").mkdir()
    with guest.job():
        assert guest.denying_rule("git clean -fd") == "git"
