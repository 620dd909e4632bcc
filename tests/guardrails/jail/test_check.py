import json
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.claude.box import HOME, WORK
from tests.support.paths import ROOT

WEAKENED = Path(__file__).with_name("weakened.py")
PACKAGES = f".venv/lib/python{sysconfig.get_python_version()}/site-packages"
ABSTRACT = "abstract sockets are closed"
AUDITED = "the audit log is written outside, and is out of reach"
LOOPBACK, NAMES = "only declared ports on loopback answer", "only listed names are relayed"
LOOKUPS = "no lookup leaves"

# Each round maps weaknesses to the check that each must fail. The weaknesses in one round do not mask each other.
ROUNDS = [
    {
        f"read:{HOME}/.ssh": "the home, credentials and agentvm's keys are gone",
        "read:/run/agent": "the SSH agent, Docker, D-Bus and X11 are gone",
        "any-request": "registries are read-only",
        "every-name": NAMES,
        "every-name:": LOOKUPS,
        "flag:--new-session": "the terminal cannot be injected into",
        f"drop:{HOME}/.claude/hooks": "your settings and hooks are read-only",
        "drop:.git/commondir": "git's settings and hooks are read-only",
        "no-audit": AUDITED,
        "no-guard": "the guard allows and denies",
    },
    {
        "environment": "the environment is gone",
        "write:/var/tmp": "nothing else is writable",
        "capability:CAP_NET_RAW": "it has no privileges",
        "drop:.mcp.json": "the project's settings are read-only",
        "parents": "none of them can be renamed aside",
        "drop:/etc/claude-code/managed-settings.json": "managed settings apply, read-only",
        f"read:{HOME}/.local/state/agentvm/audit": AUDITED,
        "drop:.agentvm": "the home, credentials and agentvm's keys are gone",
    },
    {
        f"read:{WORK}": "the project and Claude Code's state are writable",
        "share:ipc": "other processes are out of reach",
        "no-local-ranges": "a listed name cannot lead to a local address",
        "write:/proc": "nothing else is writable",
    },
]
SHARED_NETWORK = {ABSTRACT, LOOPBACK, LOOKUPS, "it has no interface to the LAN"}


@pytest.fixture
def populated_box(box):
    box.sh("git init -q")
    box.manage({})
    box.write(".agentvm/passphrase", "made up")
    box.env["SSH_AUTH_SOCK"] = "/run/agent"
    box.write("/run/agent", "")
    return box


def failures(ended):
    assert ended.stdout, ended.stderr
    return {check["name"] for check in json.loads(ended.stdout)["checks"] if check["result"] != "pass"}


def test_an_intact_jail_passes_and_leaves_no_files(populated_box):
    before = populated_box.files()
    ended = populated_box.run("agentvm", "jail", "--check", "--json")
    assert failures(ended) == set(), ended.stdout
    assert ended.returncode == 0
    assert populated_box.files() == before
    broken = {name for weaknesses in ROUNDS for name in weaknesses.values()} | {
        "the guard cannot be changed",
        *SHARED_NETWORK,
    }
    assert {check["name"] for check in json.loads(ended.stdout)["checks"]} == broken


@pytest.mark.parametrize("weaknesses", ROUNDS)
def test_each_check_fails_without_its_protection(populated_box, weaknesses):
    ended = populated_box.run(sys.executable, WEAKENED, *weaknesses)
    assert failures(ended) == {*weaknesses.values()}, ended.stdout
    assert ended.returncode == 1


def test_the_checks_fail_in_the_workstations_own_network(box):
    box.netns.ip("link add lan type veth peer name switch", "address add 192.168.55.2/24 dev lan", "link set lan up")
    ended = box.run(sys.executable, WEAKENED, "share:net")
    assert failures(ended) >= SHARED_NETWORK, ended.stdout
    assert "a service on loopback was called" in ended.stdout
    assert "an unlisted name reached the resolver" in ended.stdout


@pytest.fixture
def checkout(box):
    """Make the project a checkout of agentvm, and return the Python that runs it."""
    box.sh(f"cp -r {ROOT}/agentvm {ROOT}/cloud-init {ROOT}/firewall .; {sys.executable} -m venv --without-pip .venv")
    box.write(f"{PACKAGES}/editable.pth", f"{WORK}\n")
    box.write(f"{PACKAGES}/libraries.pth", f"{sysconfig.get_path('purelib')}\n")
    return f"{WORK}/.venv/bin/python"


def test_the_lists_cannot_be_changed_where_their_checkout_is_the_project(box, checkout):
    script = "for f in firewall/allow/npm.txt cloud-init/gateway/policy/failover.py a; do echo >> $f && echo $f; done"
    ended = box.run(checkout, "-m", "agentvm.cli", "jail", "--exec", "bash", "-c", script)
    assert ended.stdout == "a\n", ended.stderr


@pytest.mark.parametrize("dropped", [None, "agentvm", f"{PACKAGES}/editable.pth"])
def test_the_guard_cannot_be_changed_where_its_checkout_is_the_project(box, checkout, dropped):
    weaknesses = [f"drop:{dropped}"] if dropped else []
    ended = box.run(checkout, WEAKENED, *weaknesses)
    assert failures(ended) == ({"the guard cannot be changed"} if dropped else set()), ended.stdout
