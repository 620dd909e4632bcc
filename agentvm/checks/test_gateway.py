"""Checks of what a guest can reach through the gateway, and that it cannot reach the gateway's SSH or other guests."""

import pytest
from testinfra.host import Host

from agentvm.checks import api_keys, secret_search, uploads
from agentvm.checks.probe import Probe
from agentvm.checks.runner import NotApplicable
from agentvm.checks.unlisted import UnlistedNameResult
from agentvm.engine import secret_store
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import NOT_LISTED, GatewayReport
from agentvm.guest.ssh.connection import ADMIN
from agentvm.hosts.probe_targets import Place
from agentvm.spec import Machine, secret_uses
from agentvm.spec.machine import GATEWAY

pytestmark = pytest.mark.gateway(True)


@pytest.mark.promise(1)
def test_cannot_reach_ssh_on_the_gateway_or_behind_it(probe: Probe) -> None:
    assert probe.reaches_behind_gateway() == []


@pytest.mark.promise(3)
def test_gateway_has_the_declared_lists(
    deployment: Deployment, machine: Machine, gateway_report: GatewayReport
) -> None:
    assert gateway_report.faults(deployment.relays) == []


@pytest.mark.promise(3)
def test_cannot_dial_a_bare_address(probe: Probe) -> None:
    assert probe.reaches(Place.PUBLIC_HTTPS) == []


@pytest.mark.promise(3)
def test_cannot_use_another_resolver_or_port(probe: Probe) -> None:
    assert probe.reaches(Place.PUBLIC_OTHER) == []


@pytest.mark.promise(3)
@pytest.mark.egress("allowlist")
def test_unlisted_name_is_refused(unlisted: UnlistedNameResult) -> None:
    assert unlisted.verdicts == {"https": NOT_LISTED, "http": NOT_LISTED}
    assert "agentvm allow" in unlisted.http_reply


@pytest.mark.promise(3)
@pytest.mark.egress("allowlist")
def test_unlisted_name_leaves_in_no_query(unlisted: UnlistedNameResult) -> None:
    assert not unlisted.left_the_gateway


@pytest.mark.promise(3)
@pytest.mark.egress("allowlist")
def test_tls_with_no_name_is_refused(unlisted: UnlistedNameResult) -> None:
    assert unlisted.nameless_verdict == "no-name"


@pytest.mark.promise(9)
def test_upload_to_each_read_only_name_is_refused(
    deployment: Deployment, machine: Machine, gateway_report: GatewayReport
) -> None:
    if not (attempts := uploads.planned_attempts(deployment.relays, machine.name)):
        raise NotApplicable("it reaches no read-only registry and no service")
    assert gateway_report.authority, "the gateway has no certificate authority; run `agentvm up`"
    assert uploads.faults(deployment, machine, gateway_report, attempts) == []


@pytest.mark.promise(5)
@pytest.mark.egress("internet", "allowlist")
def test_can_use_the_declared_api_keys_and_no_other(dev: Host, deployment: Deployment, machine: Machine) -> None:
    declared = [provider.name for provider in deployment.stack.keys_of(machine.name)]
    assert api_keys.faults(lambda command: dev.run(command).stdout, declared) == []


@pytest.mark.promise(5)
def test_has_none_of_the_gateways_secrets(deployment: Deployment, machine: Machine) -> None:
    own = secret_uses.needed_by(deployment.stack, machine.name)
    wanted = {name: key for name, key in secret_uses.needed_by(deployment.stack, GATEWAY).items() if name not in own}
    if not wanted:
        raise NotApplicable("the gateway has no secret that the guest is not meant to have")
    found = secret_search.search(deployment.connect(machine, ADMIN), secret_store.read(deployment.engine(), wanted))
    if found is None:
        pytest.skip("the search did not find its own controls")
    assert sorted(found) == []
