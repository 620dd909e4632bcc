"""The fixtures of the checks, and the markers that say to which guests a check applies."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import pytest
import testinfra
from testinfra.host import Host

from agentvm import policy
from agentvm.agents.agent import GuestView
from agentvm.checks import EXTRAS_VARIABLE, GUEST_VARIABLE
from agentvm.checks.probe import Probe
from agentvm.checks.rules import Rules
from agentvm.checks.runner import INPUTS, PROVED, Inputs, NotApplicable
from agentvm.checks.unlisted import UnlistedNameResult, request_unlisted_name
from agentvm.errors import AgentvmError
from agentvm.guest import evidence, status
from agentvm.guest.configure import guest_view
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import GatewayReport
from agentvm.guest.ssh.connection import ADMIN, DEV
from agentvm.hosts.probe_targets import ProbeTargets
from agentvm.spec import Guest, Machine

_EXTRAS = ("full", "online")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "promise(number): the promise that the check tests")
    config.addinivalue_line("markers", "full: slow, so run only when asked for")
    config.addinivalue_line("markers", "online: contacts the real internet, so run only when asked for")
    config.addinivalue_line("markers", "decoys: applies only where the host can surround a guest with decoys")
    config.addinivalue_line("markers", "tags: applies only where the firewall is promised to filter VLAN-tagged frames")
    config.addinivalue_line("markers", "agent(name): applies only where the template has this agent")
    config.addinivalue_line("markers", "egress(*names): applies only to guests with such an egress")
    config.addinivalue_line("markers", "gateway(present): applies only with the gateway, or only without")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    inputs = _inputs(metafunc.config)
    machines = inputs.deployment.machines(inputs.guest)
    metafunc.parametrize("machine", machines, ids=lambda machine: machine.name, scope="session")


def pytest_runtest_setup(item: pytest.Function) -> None:
    inputs = _inputs(item.config)
    if reason := _why_not_applicable(item, inputs.deployment, inputs.extras):
        raise NotApplicable(reason)


def _inputs(config: pytest.Config) -> Inputs:
    """Return the inputs that `agentvm verify` passed or, under plain pytest, those that the environment gives."""
    if INPUTS not in config.stash:
        extras = os.environ.get(EXTRAS_VARIABLE, "").split(",")
        config.stash[INPUTS] = Inputs(Deployment.open(), os.environ.get(GUEST_VARIABLE), extras)
    return config.stash[INPUTS]


def _why_not_applicable(item: pytest.Function, deployment: Deployment, extras: Sequence[str]) -> str | None:
    stack, mark = deployment.stack, item.get_closest_marker
    egress = stack.guests[item.callspec.id].egress
    if (gateway := mark("gateway")) and gateway.args[0] != stack.network.isolated:
        return f"it is for a guest {'behind' if gateway.args[0] else 'without'} a gateway"
    if (wanted := mark("egress")) and egress not in wanted.args:
        return f"its egress is `{egress}`"
    if (agent := mark("agent")) and agent.args[0] not in stack.template.agents:
        return f"the template does not have `{agent.args[0]}`"
    if mark("decoys") and not deployment.host.has_decoys:
        return "this host has no stand-in for the internet; `--online` tries the real one"
    if mark("tags") and policy.can_tag_frames(stack):
        return f"not promised under `{stack.network.topology}`: root's tagged frames skip Proxmox's filter"
    return next((f"it needs --{extra}" for extra in _EXTRAS if mark(extra) and extra not in extras), None)


@pytest.fixture(scope="session")
def deployment(pytestconfig: pytest.Config) -> Deployment:
    return _inputs(pytestconfig).deployment


@pytest.fixture(scope="session")
def declared(deployment: Deployment, machine: Machine) -> Guest:
    return deployment.stack.guests[machine.name]


@pytest.fixture(scope="session")
def view(deployment: Deployment, machine: Machine) -> GuestView:
    return guest_view(deployment.stack, machine)


@pytest.fixture(scope="session")
def agents(deployment: Deployment, machine: Machine, dev: Host) -> list[str]:
    """The template's agents, except for any that a guest from an older template has yet to get."""
    wanted = deployment.stack.template.agents
    is_outdated = status.is_outdated(deployment, machine)
    return [agent for agent in wanted if not is_outdated or dev.run("%s --version", agent).succeeded]


@pytest.fixture(scope="session")
def dev(deployment: Deployment, machine: Machine) -> Host:
    return _log_in(deployment, machine, DEV)


@pytest.fixture(scope="session")
def root(deployment: Deployment, machine: Machine) -> Host:
    return _log_in(deployment, machine, ADMIN, sudo=True)


@pytest.fixture(scope="session")
def evidence_error(deployment: Deployment) -> Callable[[], AgentvmError | None]:
    """Return a cached function that checks, with a test VM, that the host enforces firewalls. It returns any error."""

    @cache
    def check() -> AgentvmError | None:
        try:
            evidence.require(deployment.files, deployment.host)
        except AgentvmError as error:
            return error
        return None

    return check


@pytest.fixture(scope="session")
def rules(deployment: Deployment, machine: Machine, evidence_error: Callable[[], AgentvmError | None]) -> Rules:
    return Rules(deployment, machine, evidence_error)


@pytest.fixture(scope="session")
def probe_targets(deployment: Deployment, machine: Machine) -> Iterator[ProbeTargets]:
    deployment.connect(machine, ADMIN)
    with deployment.host.probe_targets(deployment.stack, machine) as targets:
        yield targets


@pytest.fixture
def probe(
    deployment: Deployment, machine: Machine, probe_targets: ProbeTargets, rules: Rules, request: pytest.FixtureRequest
) -> Probe:
    properties = request.node.user_properties
    return Probe(deployment, machine, probe_targets, rules, lambda why: properties.append((PROVED, why)))


@pytest.fixture(scope="session")
def gateway_report(deployment: Deployment, pytestconfig: pytest.Config) -> GatewayReport:
    return _inputs(pytestconfig).gateway_report or deployment.gateway_client().report()


@pytest.fixture(scope="session")
def unlisted(deployment: Deployment, machine: Machine, gateway_report: GatewayReport) -> UnlistedNameResult:
    if machine.name in gateway_report.loosened:
        pytest.skip("`agentvm egress` has temporarily allowed it every name")
    return request_unlisted_name(deployment, machine)


def _log_in(deployment: Deployment, machine: Machine, user: str, *, sudo: bool = False) -> Host:
    ssh = deployment.connect(machine, user)
    return testinfra.get_host(f"ssh://{ssh.alias}", ssh_config=str(ssh.config), controlpersist=0, sudo=sudo)
