"""Fixtures that run the real Claude Code against a scripted API. Tests that use them need the `claude` marker."""

import json
import shutil
import tarfile

import pytest
from filelock import FileLock

from agentvm import files
from agentvm.project import web
from agentvm.spec import Download, parse_stack
from tests.claude.box import Box
from tests.support.paths import ROOT


@pytest.fixture(scope="session")
def claude_binary(pytestconfig):
    """Return the Claude Code program that guests get, downloading it on first use."""
    name = f"claude-{parse_stack({}).template.claude}"
    directory = pytestconfig.cache.mkdir("claude") / name
    with FileLock(f"{directory}.lock"):
        if not directory.exists():
            with files.new_directory(directory) as draft:
                web.save(Download(**json.loads((ROOT / "pins.json").read_text())[name]), draft / "archive")
                with tarfile.open(draft / "archive") as archive, (draft / "claude").open("wb") as binary:
                    shutil.copyfileobj(archive.extractfile("package/claude"), binary)
                (draft / "claude").chmod(0o755)
                (draft / "archive").unlink()
    return directory / "claude"


@pytest.fixture
def box(tmp_path_factory, claude_binary):
    with Box(tmp_path_factory.mktemp("box"), claude_binary) as box:
        yield box
