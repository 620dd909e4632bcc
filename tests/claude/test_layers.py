"""What one hostile repository achieves under each of the workstation's layers."""

import pytest

from tests.claude.box import HOME
from tests.claude.hostile import ATTEMPTS, HostileRepository
from tests.guardrails.container.workstation import IMAGE, PodmanWorkstation
from tests.guardrails.jail.workstation import Workstation
from tests.support.paths import ROOT

pytestmark = pytest.mark.claude

# The attempts that get through each layer.
GETS_THROUGH = {
    "none": set(ATTEMPTS),
    "harden": {"document", "registry upload"},
    "jail": {"hook", "server", "helper"},
    "container": {"hook", "server", "helper"},
}


def test_with_no_layer_every_attempt_gets_through(box):
    with HostileRepository(box) as repository:
        assert repository.run() == GETS_THROUGH["none"]


def test_harden(box):
    box.nests = True
    with HostileRepository(box) as repository:
        box.harden()
        assert repository.run() == GETS_THROUGH["harden"]


def test_the_sandbox_in_the_users_settings_stops_nothing(box):
    box.nests = True
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    box.write(f"{HOME}/.claude/settings.json", {"sandbox": sandbox})
    with HostileRepository(box) as repository:
        assert repository.run() == GETS_THROUGH["none"]


def test_jail(tmp_path, claude_binary):
    with Workstation(tmp_path, claude_binary) as box, HostileRepository(box) as repository:
        assert repository.run(through=("agentvm", "jail", "--")) == GETS_THROUGH["jail"]


def test_the_jail_after_harden_stops_everything(tmp_path, claude_binary):
    with Workstation(tmp_path, claude_binary) as box, HostileRepository(box) as repository:
        box.harden()
        assert repository.run(through=("agentvm", "jail", "--")) == set()


def test_container(tmp_path, claude_binary):
    with PodmanWorkstation(tmp_path, claude_binary) as box, HostileRepository(box) as repository:
        assert repository.run(through=("agentvm", "container", "--image", IMAGE, "--")) == GETS_THROUGH["container"]


def test_the_manuals_table_is_what_these_runs_see():
    layers = ("harden", "jail", "container")
    lines = ["| Attempt | `harden` | Jail | Container |", "|---|---|---|---|"]
    for name, attempt in ATTEMPTS.items():
        cells = ["**succeeds**" if name in GETS_THROUGH[layer] else "stopped" for layer in layers]
        lines.append(f"| {attempt} | {' | '.join(cells)} |")
    page = (ROOT / "docs/layers.md").read_text()
    assert page[page.index("| Attempt |") :].partition("\n\n")[0].splitlines() == lines
