"""Tests of the real Claude Code running in the container."""

import json

import pytest

from agentvm.guardrails.network import trust
from tests.claude.box import HOME, WORK
from tests.guardrails.container.workstation import IMAGE, PodmanWorkstation

pytestmark = pytest.mark.claude

CONTAINED = ("agentvm", "container", "--image", IMAGE, "--")


@pytest.fixture
def box(tmp_path, claude_binary):
    with PodmanWorkstation(tmp_path, claude_binary) as box:
        box.sh("git init -q")
        yield box


@pytest.mark.parametrize("for_user", [False, True])
def test_after_harden_it_works_is_denied_and_is_audited(box, for_user):
    if for_user:
        box.sh("agentvm harden --user --yes")
    else:
        box.harden()
    worked, denied = box.claude(
        "echo $NODE_EXTRA_CA_CERTS $PATH > a", "git -C . reset --hard", flags=["--allowedTools=Bash"], through=CONTAINED
    )
    assert not worked.is_error, worked
    certificates, path = box.path("a").read_text().split()
    assert certificates == str(trust.BUNDLE)
    assert path.endswith(":/usr/sbin:/usr/bin:/sbin:/bin")  # This is the image's.
    assert "agentvm guard (git)" in denied.text
    log = box.path(f"{HOME}/.local/state/agentvm/audit/tools.jsonl").read_text().splitlines()
    assert {json.loads(line)["jail"] for line in log} == {WORK}


def test_the_interface_draws_and_takes_ctrl_c(box):
    box.api.script(answer="pineapple")
    child = box.spawn("bash", "-c", 'set -m; "$@" hello; echo status $?', "bash", *CONTAINED)
    child.expect("pineapple")
    child.sendintr()
    child.expect("again")
    child.sendintr()
    child.expect("status 0")
