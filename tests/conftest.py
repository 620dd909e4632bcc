import functools
import gc
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main
from hypothesis import settings

from agentvm.engine.binary import find_pulumi
from agentvm.errors import InputError
from agentvm.project import registry
from tests.support import targets
from tests.support.paths import AGENTVM

pytest_plugins = [
    "tests.support.agents",
    "tests.support.cli",
    "tests.support.faults",
    "tests.support.home",
    "tests.support.notices",
    "tests.support.places",
    "tests.support.plugin",
    "tests.support.pve.fixtures",
    "tests.support.releases",
    "tests.support.runs.desk",
    "tests.support.ssh_guest",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A script's `make test &` ignores Ctrl-C, and so would every program that a test then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


# Typer builds every command anew for each call, which is most of what a command costs in process.
typer.main.get_command = functools.lru_cache(typer.main.get_command)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Speed up collection, and keep the garbage collector from scanning the imported modules during every test."""
    gc.set_threshold(50_000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", False)  # Or pytest rewrites each module's assertions every time.
        collected = yield
    gc.freeze()
    return collected


def pytest_itemcollected(item):
    if targets.is_system_test(item):
        item.add_marker(pytest.mark.system)


@pytest.fixture(scope="session", autouse=True)
def _isolate_from_the_user(tmp_path_factory):
    """No test sees the user's Pulumi login or token, their projects, or their Claude Code settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("PULUMI_", "PROXMOX_", "AGENTVM_"))]:
            patch.delenv(name)
        if pulumi := find_pulumi():  # It may be in the user's data directory, which some tests replace.
            patch.setenv("PATH", str(pulumi.parent), prepend=os.pathsep)
        patch.setenv("PULUMI_HOME", str(tmp_path_factory.mktemp("pulumi-home")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path_factory.mktemp("claude-config")))
        patch.setenv("AGENTVM_MANAGED_DIRECTORY", str(tmp_path_factory.mktemp("claude-managed")))
        patch.setenv("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "true")
        yield


@pytest.fixture(autouse=True)
def _projects_end_with_their_test(request, _isolate_from_the_user):
    """Unregister each test's projects afterwards, or a later test's project could be taken for a clone of one."""
    own = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    listed = registry.directory()
    yield
    for file in listed.glob("*.json") if own else ():
        with suppress(InputError):
            if not Path(registry.read(file).root).is_relative_to(own):
                continue
        file.unlink()


@pytest.fixture
def agentvm(tmp_path):
    """Runs the installed command, in tmp_path unless told otherwise. `cli` is quicker, where no process is needed."""

    def run(*arguments, cwd=tmp_path, **options):
        options.setdefault("input", "")
        return subprocess.run([AGENTVM, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)

    return run
