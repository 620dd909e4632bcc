"""`up --all-stacks` with the real engine and plugin, on the stacks of `init --all-nodes`."""

import json
from ipaddress import IPv4Address

import pytest

from agentvm.hosts.proxmox import api, route
from agentvm.hosts.proxmox.trust import ca
from agentvm.project import yaml_text
from tests.support.pve.endpoints import Endpoints, three_nodes

pytestmark = [pytest.mark.plugin, three_nodes]


def test_each_node_is_converged_through_its_own_endpoint_while_another_is_down(project, pve, cli, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(api, "PAUSES", ())
    monkeypatch.setattr(route, "own_address", lambda _: IPv4Address("192.0.2.20"))
    endpoints = Endpoints(pve)
    fingerprint = ca.fingerprint(ca.server_certificate(endpoints.of("pve1")))
    first = ("--endpoint", endpoints.of("pve1"), "--fingerprint", fingerprint, "--enable-firewall")
    assert (made := cli("init", "--all-nodes", *first)).status == 0, made
    # `init` takes addresses only from a private subnet, and a test's guests belong in one that leads nowhere.
    for file in (project.root / "stacks").glob("*.yaml"):
        file.write_text(file.read_text().replace("192.168.1.", "192.0.2."))
    for number, host in enumerate(pve.hosts.values(), 10):
        host.interfaces["vmbr0"] |= {"cidr": f"192.0.2.{number}/24", "gateway": "192.0.2.1"}
    shared = project.root / "stacks" / f"{pve.cluster_name}.shared.yaml"
    shared.write_bytes(
        yaml_text.with_value(shared.read_bytes(), ("config", "agentvm:template", "image"), project.template["image"])
    )
    endpoints.switch_off("pve1")

    result = cli("up", "--all-stacks", "--yes", "--no-verify")

    assert "Up: pve2, pve3." in result.out, result
    assert result.status == 3
    running = {vm.vmid: vm.node for vm in pve.vms if vm.status == "running"}
    assert running.items() >= {10_100: "pve2", 10_101: "pve2", 10_200: "pve3", 10_201: "pve3"}.items()
    status = cli("status", "--all-stacks", "--json")
    assert status.status == 0, status
    assert [each["guests"][0]["firewall"] for each in json.loads(status.out)["stacks"]] == ["ok", "ok"]
