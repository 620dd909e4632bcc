"""A repository's `files`, which go into a run's checkout, and its `artifacts`, which come back."""

from agentvm import files
from agentvm.errors import UnreachableError
from agentvm.work.runs.fetching import Fetcher
from agentvm.work.runs.record import Records
from tests.support.git_shell import sh


def artifacts(desk, record):
    directory = Records(desk.lab.files).artifacts(record["id"])
    return {each["path"]: (directory / each["path"]).read_text().strip() for each in record["artifacts"]}


def test_files_reach_the_agent_and_the_tests_and_are_never_work(desk):
    sh(desk.app, "mkdir keys; echo .env > .gitignore; touch keys/README; git add .; git commit -qm keys")
    for name in (".env", "keys/README", "keys/#a [b]*\\ ", "keys/deep/é"):
        files.write(desk.app / name, "secret\n")
    count = "test $(grep -rl --exclude-dir=.git secret . | wc -l) = 3"
    desk.declare_app(files=[".env", "keys"], test=count)
    record = desk.run(f"{count} && touch two; git add -A; git commit -qm two")
    assert record["tests"]["outcome"] == "passed"
    (work,) = record["work"]
    assert [each["path"] for each in work["files"]] == ["two"]
    assert record["notes"] == ["Uncommitted changes were not sent; --dirty sends them."]
    assert desk.cli_json("salvage", "agent")["guests"][0]["saved"] == []


def test_a_file_that_cannot_go_is_named_and_nothing_is_queued(desk):
    sh(desk.app, "ln -s .. link; echo '!wanted' > .gitignore; git add .; git commit -qm link; touch wanted")
    files.write(desk.app / "odd/two\nlines", "")
    for entry, cause in {
        "one": "one is tracked by git",
        "link/gitconfig": "link/gitconfig is tracked by git",
        "absent": "repos.app.files: absent",
        "odd": "has a line break",
        "wanted": "would not ignore wanted",
    }.items():
        desk.declare_app(files=[entry])
        assert cause in desk.cli("run", "--repo", "app", "commit two").err
    assert desk.states() == []
    assert desk.agent.homes == {}


def test_a_urls_files_are_in_the_project(desk):
    url = "git@forge.invalid:team/app.git"
    desk.git(f"config --global url.{desk.app}.insteadOf {url}")
    (desk.lab.root / ".env").write_text("two")
    desk.declare_app(source=url, files=[".env"])
    (record,) = desk.cli_json("run", "--repo", "app", "commit $(cat .env)")["runs"]
    (work,) = record["work"]
    assert [each["path"] for each in work["files"]] == ["two"]


def test_a_run_that_only_writes_artifacts_is_done_and_leaves_nothing_unfetched(desk):
    sh(desk.app, "echo out > .gitignore; git add .; git commit -qm ignore")
    desk.declare_app(artifacts=["out/**/*.png", "absent"])
    record = desk.run("mkdir -p out/a; echo picture > 'out/a/b c.png'")
    assert record["outcome"] == "done"
    assert artifacts(desk, record) == {"out/a/b c.png": "picture"}
    assert desk.cli_json("runs", "rm", record["id"])["runs"][0]["warnings"] == []
    assert desk.agent.homes == {}


def test_an_interrupted_collection_loses_no_artifact_and_the_agent_forges_none_of_the_tests(desk, monkeypatch):
    def lose_the_connection(*_):
        raise UnreachableError("agent does not answer", "wait")

    sh(desk.app, "printf 'out\nfrom-tests\n' > .gitignore; git add .; git commit -qm ignore")
    desk.declare_app(artifacts=["out", "from-tests"], test="mkdir out; echo tested > out/report")
    prompt = """
        commit two; mkdir -p out/.git from-tests/out ~/.cache/agentvm-artifacts/from-tests
        echo own > out/report; touch out/.git/config; ln -s ~/.profile out/link
        echo forged | tee from-tests/out/report ~/.cache/agentvm-artifacts/from-tests/planted >&2
    """
    with monkeypatch.context() as patch:
        patch.setattr(Fetcher, "work", lose_the_connection)
        assert desk.cli("run", "--repo", "app", prompt).status == 3
    assert artifacts(desk, desk.cli_json("runs", "show")) == {"out/report": "own", "from-tests/out/report": "tested"}


def test_artifacts_that_are_too_large_stay_in_the_guest_and_the_commits_come(desk, monkeypatch):
    monkeypatch.setattr("agentvm.work.copying.stream.MAX_BYTES", 1000)
    desk.declare_app(artifacts=["huge"])
    record = desk.run("commit two; echo huge >> .git/info/exclude; seq 1000 > huge")
    assert record["artifacts"] == []
    assert record["notes"][0].startswith("Its artifacts were not fetched")
    assert "holds work that is not here" in desk.cli("runs", "rm", "--force", "last").err
