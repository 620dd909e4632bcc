"""The benchmarks of a day's commands. They share one offline stack with the default topology and three guests.

The job runs the real Claude Code against a scripted API, which answers at once. A real model takes seconds for each
answer, so this shows the cost of `run` at its worst.
"""

import json
import secrets
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from agentvm import files, process
from agentvm.agents.providers import ANTHROPIC
from agentvm.guest.ssh.connection import DEV
from benchmarks.measuring import Row, seconds
from tests.support.standins.anthropic import Api
from tests.support.standins.internet import Head, Request
from tests.support.standins.registries import Registries
from tests.vm.site import Site

SETUP = "npm ci --no-audit --prefer-offline"
PROMPT = "Add a line"
SCRIPT = ("git status --short; cat notes", "echo more >> notes", "git diff", "git commit -qam 'Add a line'")
CLAUDE = ("claude", "-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions", PROMPT)


def rows(wanted: list[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, running_stack(Path(scratch)) as (site, api):
        config = site.deployment.connect(site.deployment.machine("agent"), DEV).config

        def seconds_over_ssh(command: str) -> float:
            return seconds(process.run, ["ssh", "-F", config, "-S", "none", "agent", command])

        def boot() -> float:
            site.agentvm("stop", "agent")
            return seconds(site.agentvm, "start", "agent")

        def plain_claude() -> float:
            api.script(*SCRIPT)
            return seconds_over_ssh(f"cd work/app && {shlex.join(CLAUDE)}")

        yield Row("status_vs_ssh", partial(seconds, site.agentvm, "status"), partial(seconds_over_ssh, "true"), runs=9)
        if "run_vs_claude" in wanted:
            site.agentvm("push", site.root.parent / "app", "--guest", "agent")
            site.dev(f"cd work/app && {SETUP}")
            _time_run(site, api)  # This fills the cache.
            yield Row("run_vs_claude", partial(_time_run, site, api), plain_claude)
        yield Row("verify_vs_boot", partial(seconds, site.agentvm, "verify", "agent"), boot)


@contextmanager
def running_stack(scratch: Path) -> Iterator[tuple[Site, Api]]:
    site, api = Site(Path(sys.executable).with_name("agentvm"), scratch / "bench"), Api(ANTHROPIC.host)
    site.set("guests", {"agent": {"allow": ["npm"], "api_key": ["anthropic"]}, "second": {}, "third": {}})
    site.set("repos", {"app": {"source": "../app", "guest": "agent", "setup": SETUP}})
    site.agentvm("secret", "set", ANTHROPIC.secret, stdin=f"sk-ant-api03-made-up-{secrets.token_hex(8)}")
    site.trust_forge()
    with site.internet() as internet:
        internet.site(api.url, serve=partial(_serve, api))
        _make_repository(scratch / "app", Registries(internet))
        try:
            site.agentvm("up", "--no-verify")
            site.trust(internet.ca)
            yield site, api
        finally:
            site.agentvm("down", "--force")


def _time_run(site: Site, api: Api) -> float:
    api.script(*SCRIPT)
    taken = seconds(site.agentvm, "run", "--repo", "app", PROMPT)
    assert json.loads(site.agentvm("runs", "show", "--json").stdout)["work"][0]["commit_count"] == 1
    return taken


def _make_repository(root: Path, registries: Registries) -> None:
    """Make a repository that has one dependency, and put that in the stand-in for npm's registry."""
    registries.npm.add("left-pad")
    release = json.loads(registries.npm.pages["registry.npmjs.org/left-pad"][1])["versions"]["1.0.0"]["dist"]
    manifest = {"name": "app", "dependencies": {"left-pad": "1.0.0"}}
    locked = {"version": "1.0.0", "resolved": release["tarball"], "integrity": release["integrity"]}
    lock = {"name": "app", "lockfileVersion": 3, "packages": {"": manifest, "node_modules/left-pad": locked}}
    contents = {"package.json": json.dumps(manifest), "package-lock.json": json.dumps(lock)}
    for name, text in (contents | {".gitignore": "node_modules\n", "notes": "first\n"}).items():
        files.write(root / name, text)
    author = ["-c", "user.name=agentvm", "-c", "user.email=agentvm@invalid"]
    for arguments in (["init", "--initial-branch=main"], ["add", "."], [*author, "commit", "--message=First"]):
        process.run(["git", *arguments], cwd=root)


def _serve(api: Api, request: Request) -> Iterator[Head | bytes]:
    status, headers, body = api.reply(request)
    yield Head(status, headers.get("Content-Type", "text/plain"))
    yield body
