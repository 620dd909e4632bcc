import os
from collections.abc import Iterator

import pytest
import testinfra
from testinfra.host import Host

from agentvm.checks import EXTRAS_VARIABLE, GUEST_VARIABLE
from agentvm.checks.probe import Probe
from agentvm.checks.runner import REPORT
from agentvm.checks.unlisted import Attempt, ask_for_unlisted_name
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import Report
from agentvm.guest.ssh import ADMIN, DEV
from agentvm.spec import Guest, Machine

_EXTRAS = {"full", "online"}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "promise(number): the promise that the check holds")
    config.addinivalue_line("markers", "full: slow, so run only when asked for")
    config.addinivalue_line("markers", "online: contacts the real internet, so run only when asked for")
    config.addinivalue_line("markers", "decoys: applies only where the host can stand decoys around a guest")
    config.addinivalue_line("markers", "egress(*names): applies only to guests with such an egress")
    config.addinivalue_line("markers", "gateway(present): applies only with the gateway, or only without")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    machines = Deployment.open().machines(os.environ.get(GUEST_VARIABLE))
    metafunc.parametrize("machine", machines, ids=lambda machine: machine.name, scope="session")


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    deployment = Deployment.open()
    left_out = _EXTRAS - set(os.environ.get(EXTRAS_VARIABLE, "").split(","))
    if not deployment.host.has_decoys:
        left_out.add("decoys")

    def applies(item: pytest.Function) -> bool:
        egress = item.get_closest_marker("egress")
        gateway = item.get_closest_marker("gateway")
        return (
            (not egress or deployment.stack.guests[item.callspec.id].egress in egress.args)
            and (not gateway or gateway.args[0] == deployment.stack.network.isolated)
            and not any(item.get_closest_marker(extra) for extra in left_out)
        )

    items[:] = filter(applies, items)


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
def probe(deployment: Deployment, machine: Machine) -> Iterator[Probe]:
    ssh = deployment.connect(machine, ADMIN)
    with deployment.host.ground(deployment.stack, machine) as ground:
        yield Probe(deployment, machine, ssh, ground)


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
