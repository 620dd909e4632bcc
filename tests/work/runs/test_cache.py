"""The cache of what a repository's set-up downloads."""

SETUP = "mkdir -p ~/.cache/pip; echo found $(ls ~/.cache/pip) >> $DEV/seen; touch ~/.cache/pip/wheel"


def test_the_next_job_of_that_repository_gets_the_set_ups_downloads_and_none_of_the_agents(desk):
    desk.git("clone -q . ../other")
    desk.declare(repos={name: {"source": str(desk.root / name), "setup": SETUP} for name in ("app", "other")})
    desk.run("touch ~/.cache/pip/poison; commit two")
    desk.resume("last", "commit three")
    desk.run("commit two")
    assert "came from the cache" in desk.cli("runs", "log", "--setup").out
    desk.cli_json("run", "--repo", "other", "commit two")
    seen = (desk.agent.home / "seen").read_text().splitlines()
    assert seen == ["found", "found poison wheel", "found wheel", "found"]
