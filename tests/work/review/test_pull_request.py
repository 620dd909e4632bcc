"""`runs pr` and `run --pr`, with the real `gh` and `glab`, a scripted API, and a bare repository as the remote."""

import os
import shutil
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from agentvm.errors import InputError
from agentvm.spec.work import RepoUrl
from agentvm.work.code.repository import Repository
from agentvm.work.review import pull_request
from agentvm.work.runs import record as run_record
from agentvm.work.runs.sources import Source
from tests.support.git_shell import commit, sh
from tests.work.review.forge import TOKEN, Forge, Handler

pytestmark = pytest.mark.skipif(not shutil.which("gh"), reason="gh is not installed")
needs_glab = pytest.mark.skipif(not shutil.which("glab"), reason="glab is not installed")

GITHUB = "https://github.com/acme/app.git"
AMEND = "echo three > three; git add three; git commit -q --amend -m both"


def move_to(desk, url):
    """Give the repository this remote, which git finds in a directory."""
    desk.git(f"config --global --add url.{desk.root}/origin.git.insteadOf {url}")
    desk.git(f"config remote.origin.url {url}")


def remote(desk, arguments):
    return sh(desk.root / "origin.git", f"git {arguments}")


def pushed(desk):
    return remote(desk, "for-each-ref --format='%(objectname)' refs/heads/agentvm").split()


def refusal(desk, *options):
    """Assert that `runs pr` fails and pushes nothing, and return what it said."""
    before, refused = pushed(desk), desk.cli("runs", "pr", *options)
    assert refused.status == 1, refused
    assert pushed(desk) == before
    return refused.err


@pytest.fixture(autouse=True)
def forge(desk, monkeypatch):
    sh(desk.root, "git clone -q --bare app origin.git; mkdir gh glab")
    move_to(desk, GITHUB)
    forge, socket = Forge(), str(desk.root / "api")
    servers = [socketserver.UnixStreamServer(socket, Handler), socketserver.TCPServer(("127.0.0.1", 0), Handler)]
    address = f"127.0.0.1:{servers[1].server_address[1]}"
    github, gitlab = (
        {"user": "owner", "oauth_token": TOKEN},
        {"token": TOKEN, "api_protocol": "http", "api_host": address},
    )
    for name, settings in {
        "gh/config.yml": {"http_unix_socket": socket, "version": "1"},
        "gh/hosts.yml": {"github.com": github, "github.example": dict(github)},
        "glab/config.yml": {"telemetry": False, "hosts": {"gitlab.com": gitlab, "gitlab.example": dict(gitlab)}},
    }.items():
        (desk.root / name).write_text(yaml.safe_dump(settings))
        (desk.root / name).chmod(0o600)
    for name in [name for name in os.environ if name.startswith(("GH_", "GITHUB_", "GITLAB_", "GLAB_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GH_CONFIG_DIR", str(desk.root / "gh"))
    monkeypatch.setenv("GLAB_CONFIG_DIR", str(desk.root / "glab"))
    # With these, nothing can leave this computer even if a program ignores the settings above.
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setenv("HTTPS_PROXY", f"http://{address}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    for server in servers:
        server.forge = forge
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield forge
    for server in servers:
        server.shutdown()
        server.server_close()


def test_it_pushes_and_opens_a_draft_with_the_evidence(desk, finish, forge, records):
    tests = run_record.Tests(outcome="passed", changed=["tests/test_two.py"])
    record = finish(commit("two"), tests=tests, answer="All done")
    desk.git("tag -am private private")
    desk.git("config push.followTags true")
    opened = desk.cli_json("runs", "pr")
    (pull,) = forge.pulls
    assert remote(desk, f"rev-parse {pull['head']}") == record.result
    assert remote(desk, "tag") == ""
    assert pull["draft"]
    assert pull["base"] == "main"
    assert pull["title"] == "Add two"
    for fact in ("    Add two", "All done", "**passed**", "tests/test_two.py", "policy: feed5eed"):
        assert fact in pull["body"]
    assert records.load(record.id).pull_request == opened["url"] == pull["html_url"]


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("git@github.com:acme/app.git", "/repos/acme/app/pulls"),
        ("https://me:secret@github.example/acme/app", "/api/v3/repos/acme/app/pulls"),
        pytest.param("git@gitlab.com:acme/app.git", "/api/v4/projects/acme%2Fapp/merge_requests", marks=needs_glab),
        pytest.param("https://gitlab.example/acme/app", "/api/v4/projects/acme%2Fapp/merge_requests", marks=needs_glab),
    ],
)
def test_a_resumed_run_updates_the_same_pull_request_even_after_an_amend(desk, finish, forge, url, path):
    move_to(desk, url)
    first = finish(commit("two"))
    assert desk.cli_json("runs", "pr")["is_new"]
    second = finish(AMEND, resumes=first, prompt="And three")
    assert not desk.cli_json("runs", "pr")["is_new"]
    (pull,) = forge.pulls
    assert ("POST", path) in forge.requests
    assert pull["draft"]
    assert "And three" in pull.get("body", pull.get("description"))
    assert pushed(desk) == [second.result]
    assert f"already holds run {second.id}" in refusal(desk, first.id)


def test_a_flagged_file_in_any_commit_needs_a_yes_once(desk, finish):
    first = finish(f"{commit('.gitlab-ci.yml')}; git rm -q .gitlab-ci.yml; {commit('two')}")
    assert first.main_work.flagged_count == 0
    assert "! .gitlab-ci.yml (CI)" in refusal(desk)
    assert desk.cli("runs", "pr", "--yes").status == 0
    finish(commit("three"), resumes=first)
    assert desk.cli("runs", "pr").status == 0


def test_a_secret_and_failed_tests_need_a_yes(desk, finish):
    finish(f"echo ghp_{'a' * 36} > two; git add two; git commit -qm two", tests=run_record.Tests(outcome="failed"))
    said = refusal(desk)
    assert "seems to hold a GitHub token" in said
    assert "The tests failed" in said


def test_the_users_unpublished_work_needs_a_yes(desk, finish):
    sh(desk.app, f"{commit('mine')}; echo draft > draft")
    with Repository(desk.app).staging() as staged:
        finish(commit("two"), sent=staged.commit_index())
    said = refusal(desk)
    assert "1 commit of yours" in said
    assert "--dirty" in said


def test_the_base_is_the_runs_branch_if_the_remote_has_it(desk, finish, forge, records):
    sh(desk.root, f"git clone -q origin.git other; cd other; {commit('Makefile')}; git push -q origin HEAD:release")
    for branch in ("release", "unpushed"):
        with records.editing(finish(commit(branch)).id) as record:
            record.checkout.branch = branch
        assert desk.cli("runs", "pr").status == 0
    assert [pull["base"] for pull in forge.pulls] == ["release", "main"]


def test_somebody_elses_commit_is_never_forced_over(desk, finish):
    first = finish(commit("two"))
    branch = desk.cli_json("runs", "pr")["branch"]
    sh(desk.root, f"git clone -qb {branch} origin.git other; cd other; {commit('theirs')}; git push -q")
    second = finish(commit("three"), resumes=first)
    assert "no run of this session made" in refusal(desk, "--yes")
    sh(desk.root / "other", f"git pull -q --no-rebase --no-edit ../app {second.result}; git push -q")
    assert desk.cli("runs", "pr").status == 0
    assert remote(desk, f"show {branch}:theirs") == "theirs"


def test_a_pull_request_that_is_ready_needs_a_yes(desk, finish, forge):
    first = finish(commit("two"))
    desk.cli("runs", "pr")
    forge.pulls[0]["draft"] = False
    finish(commit("three"), resumes=first)
    assert "no longer a draft" in refusal(desk)


def test_repeating_after_a_failure_finishes_it(desk, finish, forge):
    record = finish(commit("two"))
    forge.failures["POST"] = 502
    assert desk.cli("runs", "pr").status == 3
    assert pushed(desk) == [record.result]
    forge.failures.clear()
    assert desk.cli("runs", "pr").status == 0
    assert desk.cli("runs", "pr").status == 0
    assert len(forge.pulls) == 1


def test_the_remotes_refusal_is_shown_and_no_local_hook_runs(desk, finish):
    finish(commit("two"))
    for hook, script in (("app/.git/hooks/pre-push", "touch ../sprung"), ("origin.git/hooks/update", "echo no; false")):
        sh(desk.root, f"mkdir -p $(dirname {hook}); printf '#!/bin/sh\\n{script}\\n' > {hook}; chmod +x {hook}")
    assert "hook declined" in refusal(desk)
    assert not (desk.root / "sprung").exists()


def test_a_run_of_a_url_is_pushed_from_the_bare_copy(desk, finish, records):
    sh(desk.root, "git clone -q --bare app copy.git")
    with records.editing(finish(commit("two"), into=desk.root / "copy.git").id) as record:
        record.checkout.source = GITHUB
    assert desk.cli("runs", "pr").status == 0
    assert pushed(desk) == [record.result]


def test_lfs_content_is_pushed(desk, finish):
    desk.git(f"config lfs.url file://{desk.root}/origin.git")
    desk.git("lfs install --skip-repo")
    finish(f"git lfs track '*.bin'; git add .; {commit('big.bin')}; cp -r .git/lfs {desk.app}/.git")
    assert desk.cli_json("runs", "pr", "--yes")["is_new"]
    assert sh(desk.root, "cat origin.git/lfs/objects/*/*/*") == "big.bin"


def test_what_makes_it_impossible_is_found_early(desk, forge, monkeypatch):
    source = Source("app", None, desk.app)
    pull_request.require_possible(source)
    pull_request.require_possible(Source("app", RepoUrl.parse(GITHUB), desk.root / "not-yet-fetched"))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="gh is not installed"):  # noqa: PT012
        patch.setattr(shutil, "which", lambda *_, **__: None)
        pull_request.require_possible(source)
    move_to(desk, "https://stranger.example/acme/app")
    for name in ("GH_ENTERPRISE_TOKEN", "GITLAB_TOKEN"):
        monkeypatch.setenv(name, TOKEN)
    with pytest.raises(InputError, match="neither gh nor glab"):
        pull_request.require_possible(source)
    assert forge.requests == []
    desk.git("remote remove origin")
    with pytest.raises(InputError, match="has no remote"):
        pull_request.require_possible(source)


def test_a_wanted_pull_request_is_opened_once_by_rival_callers(desk, finish, forge, records):
    wanted, _ = finish(commit("two"), wants_pull_request=True), finish(commit("three"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(pull_request.open_wanted, [desk.lab.deployment()] * 4))
    (pull,) = forge.pulls
    assert records.load(wanted.id).pull_request == pull["html_url"]


@pytest.mark.parametrize(
    ("name", "fields", "reason"),
    [
        ("Makefile", {}, "Makefile (build scripts)"),
        ("two", {"tests": run_record.Tests(outcome="failed")}, "the tests failed"),
        ("two", {"outcome": "time-limit"}, "ended as time-limit"),
    ],
)
def test_one_that_needs_the_user_leaves_one_note(desk, finish, records, name, fields, reason):
    run = finish(commit(name), wants_pull_request=True, **fields).id
    for _ in range(2):
        pull_request.open_wanted(desk.lab.deployment())
    (note,) = records.load(run).notes
    assert reason in note
    assert not records.load(run).wants_pull_request
    assert pushed(desk) == []
    assert desk.cli(*note.partition("To open it: agentvm ")[2].split(), "--yes").status == 0
    assert records.load(run).notes == []


def test_a_passing_fault_is_retried_later_and_not_at_every_poll(desk, finish, forge, records, monkeypatch):
    run, deployment = finish(commit("two"), wants_pull_request=True).id, desk.lab.deployment()
    forge.failures["GET"] = 503
    for _ in range(3):
        pull_request.open_wanted(deployment)
    assert len(forge.requests) == 1
    forge.failures.clear()
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    pull_request.open_wanted(deployment)
    assert records.load(run).pull_request


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (503, 10)])
def test_it_gives_up_on_a_lasting_fault(desk, finish, forge, records, monkeypatch, status, attempts):
    run, deployment = finish(commit("two"), wants_pull_request=True).id, desk.lab.deployment()
    forge.failures["GET"] = status
    later = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    for _ in range(12):
        pull_request.open_wanted(deployment)
    assert len(forge.requests) == attempts
    assert f"HTTP {status}" in records.load(run).notes[0]


def test_run_opens_one_and_a_run_from_the_owners_amended_commit_updates_it(desk, forge):
    desk.declare_app(test="test -e two")
    first = desk.run("commit two", "--pr")
    (pull,) = forge.pulls
    assert first["pull_request"] == pull["html_url"]
    assert "**passed**" in pull["body"]
    desk.git(f"checkout -qb review {first['result']}; {AMEND}")
    second = desk.resume("last", "--from", "HEAD", "commit four")
    assert desk.cli("runs", "pr", "--yes").status == 0
    assert pushed(desk) == [second["result"]]
    assert len(forge.pulls) == 1
