"""Fixtures that run the real agents against a scripted API. Tests that use them need the `claude` marker."""

import subprocess

import pytest
from filelock import FileLock

from agentvm import files
from agentvm.agents import AGENTS
from agentvm.project import agent_releases, pins, web
from tests.agents.opencode.guest import Guest as OpenCodeGuest
from tests.claude.box import Box
from tests.support.codex import CodexBox
from tests.support.paths import ROOT


@pytest.fixture(scope="session")
def agent_package(pytestconfig):
    """Return a function that gives the directory of the package that guests get, downloading it on first use."""

    def unpacked(agent):
        name = agent_releases.pin_name(agent, AGENTS[agent].package.version)
        directory = pytestconfig.cache.mkdir("agents") / name
        with FileLock(f"{directory}.lock"):
            if not directory.exists():
                with files.new_directory(directory) as draft:
                    web.save(pins.read(ROOT / "pins.json")[name], archive := draft / "archive")
                    subprocess.run(["tar", "-xf", archive, "-C", draft, "--strip-components=1"], check=True)
                    archive.unlink()
                    (draft / AGENTS[agent].package.program).chmod(0o755)
        return directory

    return unpacked


@pytest.fixture(scope="session")
def claude_binary(agent_package):
    return agent_package("claude") / "claude"


@pytest.fixture
def box(tmp_path_factory, claude_binary):
    """A Box with Claude Code. `box.install(name, agent_package(name))` adds another agent."""
    with Box(tmp_path_factory.mktemp("box"), claude_binary) as box:
        yield box


@pytest.fixture
def codex(box, agent_package):
    return CodexBox(box, agent_package("codex"))


@pytest.fixture
def opencode(box, agent_package):
    """A Box with OpenCode. It has no guardrails until `configure()` is called."""
    return OpenCodeGuest(box, agent_package("opencode"))
