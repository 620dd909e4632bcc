"""Checks of what a guest can reach through the gateway, and that it cannot reach the gateway's SSH or other guests."""

import pytest

from agentvm.checks.probe import Probe
from agentvm.checks.unlisted import UnlistedNameResult
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import NOT_LISTED, GatewayReport
from agentvm.hosts.probe_targets import Place
from agentvm.spec import Machine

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
