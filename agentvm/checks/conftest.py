import os
from collections.abc import Callable, Iterator
from functools import cache

import pytest
import testinfra
from testinfra.host import Host

from agentvm import policy
from agentvm.checks import EXTRAS_VARIABLE, GUEST_VARIABLE
from agentvm.checks.outcomes import PROVED, LeftOut
from agentvm.checks.probe import Probe
from agentvm.checks.rules import Rules
from agentvm.checks.runner import REPORT
from agentvm.checks.unlisted import Attempt, ask_for_unlisted_name
from agentvm.errors import AgentvmError
from agentvm.guest import evidence
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.hosts.probe_targets import ProbeTargets
from agentvm.spec import Guest, Machine

_EXTRAS = ("full", "online")
_DEPLOYMENT = pytest.StashKey[Deployment]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "promise(number): the promise that the check holds")
    config.addinivalue_line("markers", "full: slow, so run only when asked for")
    config.addinivalue_line("markers", "online: contacts the real internet, so run only when asked for")
    config.addinivalue_line("markers", "decoys: applies only where the host can stand decoys around a guest")
    config.addinivalue_line("markers", "tags: applies only where a VLAN tag is promised to be of no use")
    config.addinivalue_line("markers", "egress(*names): applies only to guests with such an egress")
    config.addinivalue_line("markers", "gateway(present): applies only with the gateway, or only without")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    machines = Deployment.open().machines(os.environ.get(GUEST_VARIABLE))
    metafunc.parametrize("machine", machines, ids=lambda machine: machine.name, scope="session")


def pytest_runtest_setup(item: pytest.Function) -> None:
    if _DEPLOYMENT not in item.config.stash:
        item.config.stash[_DEPLOYMENT] = Deployment.open()
    if reason := _why_left_out(item, item.config.stash[_DEPLOYMENT]):
        raise LeftOut(reason)


def _why_left_out(item: pytest.Function, deployment: Deployment) -> str | None:
    stack, mark = deployment.stack, item.get_closest_marker
    egress = stack.guests[item.callspec.id].egress
    if (gateway := mark("gateway")) and gateway.args[0] != stack.network.isolated:
        return f"it is for a guest {'behind' if gateway.args[0] else 'without'} a gateway"
    if (wanted := mark("egress")) and egress not in wanted.args:
        return f"its egress is `{egress}`"
    if mark("decoys") and not deployment.host.has_decoys:
        return "this host has no stand-in for the internet; `--online` tries the real one"
    if mark("tags") and policy.can_tag_frames(stack):
        return f"not promised under `{stack.network.topology}`: root's tagged frames skip Proxmox's filter"
    asked = os.environ.get(EXTRAS_VARIABLE, "").split(",")
    return next((f"it needs --{extra}" for extra in _EXTRAS if mark(extra) and extra not in asked), None)


@pytest.fixture(scope="session")
def deployment() -> Deployment:
    return Deployment.open()


@pytest.fixture(scope="session")
def declared(deployment: Deployment, machine: Machine) -> Guest:
    return deployment.stack.guests[machine.name]


@pytest.fixture(scope="session")
def dev(deployment: Deployment, machine: Machine) -> Host:
    return _log_in(deployment, machine, DEV)


@pytest.fixture(scope="session")
def root(deployment: Deployment, machine: Machine) -> Host:
    return _log_in(deployment, machine, ADMIN, sudo=True)


@pytest.fixture(scope="session")
def no_evidence(deployment: Deployment) -> Callable[[], AgentvmError | None]:
    """One marker serves every guest, and is written only if a check needs it."""

    @cache
    def ask() -> AgentvmError | None:
        try:
            evidence.require(deployment.files, deployment.host)
        except AgentvmError as error:
            return error
        return None

    return ask


@pytest.fixture(scope="session")
def rules(deployment: Deployment, machine: Machine, no_evidence: Callable[[], AgentvmError | None]) -> Rules:
    return Rules(deployment, machine, no_evidence)


@pytest.fixture(scope="session")
def ground(deployment: Deployment, machine: Machine) -> Iterator[ProbeTargets]:
    deployment.connect(machine, ADMIN)
    with deployment.host.probe_targets(deployment.stack, machine) as ground:
        yield ground


@pytest.fixture
def probe(
    deployment: Deployment, machine: Machine, ground: ProbeTargets, rules: Rules, request: pytest.FixtureRequest
) -> Probe:
    return Probe(deployment, machine, ground, rules, lambda why: request.node.user_properties.append((PROVED, why)))


@pytest.fixture(scope="session")
def gateway_report(deployment: Deployment, pytestconfig: pytest.Config) -> Report:
    return pytestconfig.stash.get(REPORT, None) or deployment.ask_gateway().report()


@pytest.fixture(scope="session")
def unlisted(deployment: Deployment, machine: Machine, gateway_report: Report) -> Attempt:
    if machine.name in gateway_report.loosened:
        pytest.skip("`agentvm egress` allows it every name just now")
    return ask_for_unlisted_name(deployment, machine)


def _log_in(deployment: Deployment, machine: Machine, user: str, *, sudo: bool = False) -> Host:
    ssh = deployment.connect(machine, user)
    return testinfra.get_host(f"ssh://{ssh.alias}", ssh_config=str(ssh.config), controlpersist=0, sudo=sudo)
