"""Turning the datacenter firewall on must not break a node that is already in use."""

import pytest

from agentvm.errors import InputError
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.datacenter import EBTABLES_OFF
from agentvm.hosts.proxmox.masquerading import ZONE_RULE

MASQUERADE = "post-up iptables -t nat -A POSTROUTING -s '10.10.10.0/24' -o vmbr0 -j MASQUERADE"
FILTERED_NIC_BEHIND_NAT = "virtio,bridge=vmbr1,firewall=1"


@pytest.fixture
def datacenter(lab):
    return lab.deployment().host.datacenter


@pytest.fixture
def options(pve):
    return pve.firewall_config("cluster")["options"]


@pytest.mark.parametrize("policy", ["DROP", "REJECT"])
def test_a_stored_input_policy_is_not_overwritten(datacenter, options, policy):
    options["policy_in"] = policy

    with pytest.raises(InputError, match=f"could cut a host off: policy_in is {policy}"):
        datacenter.turn_on()

    assert options == {"policy_in": policy}


def test_a_policy_that_is_stored_at_the_last_moment_is_not_overwritten(datacenter, options, pve):
    pve.at_write(1, lambda _: options.update(policy_in="DROP"))

    with pytest.raises(ApiError):
        datacenter.turn_on()

    assert options == {"policy_in": "DROP"}


def test_ebtables_off_is_a_fault(datacenter, options):
    options.update(enable=1, ebtables=0)

    assert datacenter.status().faults == [EBTABLES_OFF]


@pytest.mark.parametrize(
    "rule",
    [
        MASQUERADE,
        "post-up iptables -t nat -A POSTROUTING -o vmbr0 -j SNAT --to-source 192.168.1.10",
        "up nft add rule ip nat postrouting ip saddr 10.10.0.0/16 masquerade",
    ],
)
def test_masquerading_that_would_break_is_refused_even_with_consent(datacenter, pve, rule):
    pve.plant_bridge("vmbr1", cidr="10.10.10.1/24", options=[rule])
    pve.plant_vm(100, "nas", net0=FILTERED_NIC_BEHIND_NAT)
    pve.add_ct(101, "dns", config={"net0": "name=eth0,bridge=vmbr1,firewall=1"})

    with pytest.raises(InputError, match=r"pve1 masquerades for 100 \(nas\), 101 \(dns\) on vmbr1") as refusal:
        datacenter.turn_on()

    assert ZONE_RULE in refusal.value.fix
    assert pve.writes == []


@pytest.mark.parametrize(
    ("lines", "nic"),
    [
        ([MASQUERADE, ZONE_RULE], FILTERED_NIC_BEHIND_NAT),
        ([MASQUERADE], "virtio,bridge=vmbr1"),
        ([MASQUERADE], "virtio,bridge=vmbr0,firewall=1"),
    ],
)
def test_masquerading_that_would_go_on_working_is_not_named(datacenter, pve, lines, nic):
    pve.plant_bridge("vmbr1", cidr="10.10.10.1/24", options=lines)
    pve.plant_vm(100, net0=nic)

    assert datacenter.check_turn_on() is None


def test_a_private_bridge_whose_rules_cannot_be_seen_is_named(datacenter, lab, pve):
    pve.plant_bridge("vmbr1", cidr="10.10.10.1/24")
    pve.plant_vm(100, "nas", net0=FILTERED_NIC_BEHIND_NAT)
    deployment = lab.deployment()

    (finding,) = [finding for finding in deployment.host.diagnose(deployment.stack) if finding.name == "firewall"]

    assert "pve1 may masquerade for 100 (nas) on vmbr1" in datacenter.check_turn_on()
    assert finding.result == "warning"
    assert ZONE_RULE in finding.fix


def test_a_firewall_that_is_on_is_not_written(lab, pve):
    pve.firewall_config("cluster")["options"].update(enable=1)
    lab.deployment().host.datacenter.turn_on()
    assert pve.writes == []


def test_it_is_turned_on_with_host_input_open(lab, pve):
    pve.firewall_config("cluster")["options"].update(ebtables=1)
    lab.deployment().host.datacenter.turn_on()
    assert pve.firewall_config("cluster")["options"] == {"enable": 1, "policy_in": "ACCEPT", "ebtables": 1}
    assert len(pve.writes) == 1


def test_it_needs_consent_and_names_what_would_wake(lab, pve):
    pve.plant_vm(100, "nas", firewall=True)
    pve.plant_vm(101, "plain")
    assert lab.deployment().host.datacenter.check_turn_on() == "turning it on wakes the firewall of 100 (nas)"
    del lab.host["enable_firewall"]
    with pytest.raises(InputError, match=r"100 \(nas\)\nfix: write `enable_firewall: true`"):
        lab.deployment().host.datacenter.turn_on()
    assert pve.writes == []


@pytest.mark.parametrize("scope", [("cluster",), ("host", "pve1")])
def test_dormant_host_rules_are_refused_even_with_consent(lab, pve, scope):
    pve.firewall_config(*scope)["rules"].append({"type": "in", "action": "DROP", "enable": 1})
    with pytest.raises(InputError, match="could cut a host off"):
        lab.deployment().host.datacenter.turn_on()
    assert pve.writes == []
