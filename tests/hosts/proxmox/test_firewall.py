import pytest

from agentvm.errors import FailedError, InputError
from agentvm.guest import boot
from tests.support.pve.project import GUEST


def start(lab):
    deployment = lab.deployment()
    machine = deployment.machine("agent")
    boot.confirm_and_start(deployment.files, deployment.host, machine, deployment.firewall(machine))


def test_a_guest_starts_only_once_its_rules_are_in_force(lab, pve):
    vm = lab.plant_guest("unused")
    start(lab)
    assert [(event.event, event.settled) for event in pve.power_events] == [("start", True)]
    assert pve.ran_unfiltered == []
    assert "unused" not in vm.tags()


def test_a_set_that_no_rule_uses_is_no_difference(lab, pve):
    lab.plant_guest()
    lab.stored_firewall()["ipset"]["retired"] = [{"cidr": "10.0.0.0/8"}]
    start(lab)
    assert pve.vm(GUEST).status == "running"


def net0(lab, old, new):
    config = lab.pve.vm(GUEST).config
    config["net0"] = config["net0"].replace(old, new)


BREAKS = {
    "datacenter firewall is off": lambda lab: lab.pve.firewall_config("cluster")["options"].update(enable=60),
    "pve-firewall is not running": lambda lab: lab.pve.hosts["pve1"].stopped_services.add("pve-firewall"),
    "net0 has its firewall switched off": lambda lab: net0(lab, "firewall=1", "firewall=0"),
    "net0 is not": lambda lab: net0(lab, "firewall=1", "firewall=1,trunks=5"),
    "net1 is not in the stack": lambda lab: lab.pve.vm(GUEST).pending.update(net1="virtio,bridge=vmbr0"),
    "missing `enable: 1`": lambda lab: lab.stored_firewall()["options"].pop("enable"),
    "missing `dhcp: 0`": lambda lab: lab.stored_firewall()["options"].pop("dhcp"),
    "unexpected `|OUT REJECT": lambda lab: lab.stored_firewall()["rules"][-1].update(enable=0),
    "-sport 53": lambda lab: lab.stored_firewall()["rules"][0].update(sport="53"),
    "unexpected `10.0.0.0/8`": lambda lab: lab.stored_firewall()["ipset"]["public"].append({"cidr": "10.0.0.0/8"}),
    "unexpected `!192.0.2.210`": lambda lab: lab.stored_firewall()["ipset"]["ipfilter-net0"][0].update(nomatch=1),
}


@pytest.mark.parametrize("fault", BREAKS)
def test_any_difference_keeps_the_guest_off(lab, pve, fault):
    lab.plant_guest()
    BREAKS[fault](lab)
    with pytest.raises(FailedError) as refusal:
        start(lab)
    assert fault in refusal.value.cause
    assert pve.power_events == []


def test_a_nodes_public_networks_count_as_local(lab, pve):
    pve.plant_bridge("vmbr1", cidr="203.0.113.130/25")
    assert [str(network) for network in lab.deployment().host.site_ranges()] == ["203.0.113.128/25"]


class TestDatacenter:
    def test_one_that_is_on_is_not_written(self, lab, pve):
        pve.firewall_config("cluster")["options"].update(enable=1)
        lab.deployment().host.datacenter.turn_on()
        assert pve.writes == []

    def test_it_is_turned_on_with_host_input_open(self, lab, pve):
        pve.firewall_config("cluster")["options"].update(ebtables=1)
        lab.deployment().host.datacenter.turn_on()
        assert pve.firewall_config("cluster")["options"] == {"enable": 1, "policy_in": "ACCEPT", "ebtables": 1}
        assert len(pve.writes) == 1

    def test_it_needs_consent_and_names_what_would_wake(self, lab, pve):
        pve.plant_vm(100, "nas", firewall=True)
        pve.plant_vm(101, "plain")
        assert lab.deployment().host.datacenter.review() == "turning it on wakes the firewall of 100 (nas)"
        del lab.host["enable_firewall"]
        with pytest.raises(InputError, match=r"100 \(nas\)\nfix: write `enable_firewall: true`"):
            lab.deployment().host.datacenter.turn_on()
        assert pve.writes == []

    @pytest.mark.parametrize("scope", [("cluster",), ("host", "pve1")])
    def test_dormant_host_rules_are_refused_even_with_consent(self, lab, pve, scope):
        pve.firewall_config(*scope)["rules"].append({"type": "in", "action": "DROP", "enable": 1})
        with pytest.raises(InputError, match="could cut a host off"):
            lab.deployment().host.datacenter.turn_on()
        assert pve.writes == []
