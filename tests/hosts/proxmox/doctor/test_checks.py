import socket
from ipaddress import IPv4Address

import pytest

from agentvm.errors import UnreachableError
from agentvm.hosts.proxmox import api, doctor, route
from agentvm.spec import gateway_machine, parse_stack
from tests.support.pve import serve, tokens
from tests.support.pve.core import GIB

OWNER = "0123456789"


class DoctorRun:
    """A stack and a fake node for `doctor`. Edit the stack's sections, then call `findings`."""

    def __init__(self, node):
        self.pve, self.token, self.ca_file = node, tokens.lasting(node, "vmbr200"), node.ca_file
        self.host = {"endpoint": node.endpoint, "node": node.node, "disks": node.disk_storage, "enable_firewall": True}
        self.host["files"] = "agentvm"
        self.network = {"subnet": "192.168.1.0/24", "router": "192.168.1.1", "workstations": ["192.168.1.50"]}
        self.network |= {"gateway_id": 200, "gateway_address": "192.168.1.210"}
        self.template = {"address": "192.168.1.201"}
        self.guest = {"id": 210}

    def without_gateway(self):
        self.guest["address"] = self.network.pop("gateway_address")
        del self.network["gateway_id"]
        self.network["topology"] = "lan"

    @property
    def stack(self):
        sections = {"host": self.host, "network": self.network, "template": self.template}
        return parse_stack(sections | {"guests": {"agent": self.guest}})

    def findings(self):
        found = doctor.diagnose(api.Api(self.host["endpoint"], self.token, self.ca_file), self.stack, OWNER)
        assert self.pve.writes == []
        assert all(finding.fix for finding in found if finding.result != "ok")
        assert self.token.partition("=")[2] not in repr(found)
        return found

    def problems_and_warnings(self):
        """Return each finding that is not ok as text, except the limits that always apply."""
        found = [f for f in self.findings() if f.result != "ok" and f.name != "limits"]
        return [f"{f.result} {f.name}: {f.detail} / {f.fix}" for f in found]

    def has_only(self, beginning, *parts):
        """Return whether there is exactly one problem or warning, with this beginning and these parts."""
        (concern,) = self.problems_and_warnings()
        return concern.startswith(beginning) and all(part in concern for part in parts)


@pytest.fixture
def case(pve, monkeypatch):
    monkeypatch.setattr(api, "PAUSES", ())
    monkeypatch.setattr(route, "probe_port", lambda address: pytest.fail(f"{address} was probed"))
    monkeypatch.setattr(route, "own_address", lambda address: pytest.fail(f"{address} was routed to"))
    tokens.grant_setup(pve, monkeypatch)
    return DoctorRun(pve)


@pytest.fixture
def lan(case, monkeypatch):
    """Put the workstation on the node's network. `answers` maps an address to its response to a probe."""

    class Lan:
        own = IPv4Address("192.168.1.50")

    Lan.answers, Lan.probed = {}, []
    monkeypatch.setattr(route, "is_tunnel", lambda _: False)
    monkeypatch.setattr(route, "own_address", lambda _: Lan.own)
    monkeypatch.setattr(
        route, "probe_port", lambda address: Lan.probed.append(str(address)) or Lan.answers.get(str(address))
    )
    return Lan


@pytest.mark.parametrize("isolated", [True, False])
def test_a_fresh_node_is_fit_and_the_limits_are_said(case, isolated):
    if not isolated:
        case.without_gateway()
    findings = case.findings()

    assert {finding.name for finding in findings if finding.result != "ok"} == {"limits"}
    said = " ".join(finding.detail for finding in findings if finding.name == "limits")
    assert ("tagged frames" in said) is not isolated
    for limit in ("broadcasts", "hypervisor escape", "allowed host", "own process", "deploy key"):
        assert limit in said


@pytest.mark.parametrize("pve", [{}, {"nodes": ("pve1", "pve2")}], indirect=True)
def test_a_running_stack_does_not_conflict_with_itself(case, lan):
    case.pve.cluster_name = case.pve.node  # The listing of nodes includes the cluster, never as online.
    node, mac = case.pve, gateway_machine(case.stack).mac
    case.guest |= {"memory": "28GiB", "disk": "8GiB"}
    tags = f"agentvm-{OWNER}"
    node.plant_bridge("vmbr200", comments=tags, bridge_vlan_aware=1)
    node.plant_vm(200, "gateway", running=True, firewall=True, tags=tags, net0=f"virtio={mac},bridge=vmbr0")
    node.plant_vm(210, "agent", running=True, firewall=True, tags=tags, memory="28672", net0="virtio,bridge=vmbr200")
    node.plant_vm(9000, tags=tags, template=1)
    node.plant_vm(9001, tags=tags, template=1)
    for vm in node.planted:
        vm.config["description"] = f"Made as VM {vm.vmid} by {tags}"
    node.pveum("pveum pool modify agentvm --vms 200,210,9000,9001")
    node.firewall_config("cluster")["options"]["enable"] = 1
    node.storages["local-lvm"]["avail"] = node.storages["agentvm"]["avail"] = GIB // 2
    lan.answers["192.168.1.210"] = "accepts"

    assert case.problems_and_warnings() == []


def bridge(case):
    return case.pve.hosts["pve1"].interfaces["vmbr0"]


def options(case, *scope):
    return case.pve.firewall_config(*scope)["options"]


def use_vlan(case, **settings):
    case.network |= {"vlan": 99}
    bridge(case).update(settings)


def plant_own_bridge(case, **settings):
    case.pve.plant_bridge("vmbr200", comments=f"agentvm-{OWNER}", bridge_vlan_aware=1, **settings)


def move_to_a_missing_bridge(case):
    case.network["bridge"] = "vmbr7"
    case.pve.pveum("pveum acl modify /sdn/zones/localnetwork/vmbr7 --users agentvm@pve --roles AgentvmBridges")


def give_node_one_core(case):
    case.without_gateway()
    case.guest["cores"] = case.pve.hosts["pve1"].cpus = 1


def stop_firewall(case):
    options(case, "cluster")["enable"] = 1
    case.pve.hosts["pve1"].stopped_services.add("pve-firewall")


PROBLEMS = {
    "old version": (lambda c: setattr(c.pve, "version", "8.4.1"), "problem version", "8.4.1", "upgrade"),
    "new version": (lambda c: setattr(c.pve, "version", "10.0.1"), "warning version"),
    "wrong token": (lambda c: setattr(c, "token", c.token + "0"), "problem connection", "does not accept the token"),
    "no pin": (lambda c: setattr(c, "ca_file", None), "problem connection", "not trusted", "pve-root-ca.pem"),
    "no such node": (lambda c: c.host.update(node="pve"), "problem node", "set host.node to pve1"),
    "another's id": (lambda c: c.pve.plant_vm(210, "nas"), "problem ids", "guests.agent.id", "VM 210 nas"),
    "the gateway's id": (lambda c: c.pve.plant_vm(200), "problem ids", "network.gateway_id"),
    "too old to stop nesting": (lambda c: setattr(c.pve, "version", "9.0.16"), "warning processor", "9.0.17"),
    "another stack's id": (lambda c: c.pve.plant_vm(9001, tags="agentvm-other"), "problem ids", "template.id + 1"),
    "a container's id": (lambda c: c.pve.add_ct(9000, "dns"), "problem ids", "container 9000 dns"),
    "id being made": (lambda c: setattr(c.pve.plant_vm(210), "lock", "clone"), "warning ids"),
    "no import": (
        lambda c: c.pve.storages["agentvm"].update(content="iso,backup"),
        "problem storage",
        "`pvesm set agentvm --content iso,backup,import`",
    ),
    "no images": (lambda c: c.host.update(disks="local"), "problem storage", "does not take images"),
    "no such storage": (lambda c: c.host.update(disks="local-zfs"), "problem storage", "set host.disks to local-lvm"),
    "inactive": (lambda c: c.pve.storages["local-lvm"].update(active=0), "problem storage", "not active"),
    "thick LVM": (lambda c: c.pve.storages["local-lvm"].update(type="lvm"), "problem snapshots", "cannot snapshot"),
    "no KVM": (lambda c: setattr(c.pve.hosts["pve1"], "kvm", False), "problem processor", "VT-x"),
    "too many cores": (lambda c: c.guest.update(cores=9), "problem processor", "8 cores"),
    "one core": (give_node_one_core, "problem processor", "the builder has 2 cores"),
    "memory is short": (lambda c: c.guest.update(memory="31GiB"), "warning memory", "31.5GiB more, and 30GiB"),
    "memory is absent": (lambda c: c.guest.update(memory="33GiB"), "problem memory", "only 32GiB"),
    "disk may fill": (lambda c: c.guest.update(disk="900GiB"), "warning disk", "924GiB more of local-lvm"),
    "disk is full": (lambda c: c.pve.storages["local-lvm"].update(avail=GIB), "problem disk", "1GiB are free"),
    "no such bridge": (move_to_a_missing_bridge, "problem bridge", "set network.bridge to vmbr0"),
    "not VLAN-aware": (use_vlan, "problem bridge", "not VLAN-aware"),
    "VLAN not carried": (
        lambda c: use_vlan(c, bridge_vlan_aware=1, bridge_vids="2-20 100"),
        "problem bridge",
        "VLAN 99",
    ),
    "other subnet": (lambda c: bridge(c).update(cidr="10.0.0.2/24"), "warning bridge", "10.0.0.2/24"),
    "pending edits": (
        lambda c: (plant_own_bridge(c), c.pve.plant_bridge("vmbr5", pending=True)),
        "warning bridge",
        "edits",
    ),
    "another's inner bridge": (lambda c: c.pve.plant_bridge("vmbr200"), "problem links", "network.gateway_bridge"),
    "a port on ours": (lambda c: plant_own_bridge(c, bridge_ports="eno2"), "problem links", "the port eno2"),
    "a VM on ours": (lambda c: c.pve.plant_vm(100, net0="virtio,bridge=vmbr200"), "problem links", "VM 100"),
    "the node's address": (lambda c: c.network.update(gateway_address="192.168.1.10"), "problem addresses", "pve1"),
    "a VM's address": (lambda c: c.pve.plant_vm(100, ipconfig0="ip=192.168.1.210/24"), "problem addresses", "VM 100"),
    "a container's address": (
        lambda c: c.pve.add_ct(101, config={"net0": "name=eth0,bridge=vmbr0,ip=192.168.1.201/24"}),
        "problem addresses",
        "template.address",
        "container 101",
    ),
    "another stack's address": (
        lambda c: c.pve.plant_vm(102, net0=f"virtio={gateway_machine(c.stack).mac},bridge=vmbr0"),
        "problem addresses",
        "VM 102",
    ),
    "no consent": (lambda c: c.host.pop("enable_firewall"), "problem firewall", "is off", "enable_firewall: true"),
    "dormant": (lambda c: c.pve.plant_vm(100, "nas", firewall=True), "warning firewall", "100 (nas)"),
    "would cut a host off": (
        lambda c: options(c, "cluster").update(policy_out="DROP"),
        "problem firewall",
        "policy_out",
    ),
    "service stopped": (stop_firewall, "problem firewall", "pve-firewall is not running", "start it"),
    "no ebtables": (lambda c: options(c, "cluster").update(enable=1, ebtables=0), "problem firewall", "ARP"),
    "options unreadable": (
        lambda c: c.pve.inject("5xx", method="GET", path="/cluster/firewall/options", times=99),
        "problem firewall",
        "cannot be read",
        "upgrade",
    ),
    "nftables": (lambda c: options(c, "host", "pve1").update(nftables=1), "warning backend", "ICMP", "syntax error"),
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_problem_is_one_finding_with_its_fix(case, problem):
    arrange, beginning, *parts = PROBLEMS[problem]
    arrange(case)

    (concern,) = case.problems_and_warnings()

    assert concern.startswith(beginning)
    assert [part for part in parts if part not in concern] == []


def test_a_firewall_that_is_on_needs_no_consent_and_wakes_nothing(case):
    del case.host["enable_firewall"]
    options(case, "cluster")["enable"] = 1
    case.pve.plant_vm(100, firewall=True)
    use_vlan(case, bridge_vlan_aware=1)

    assert case.problems_and_warnings() == []


@pytest.mark.parametrize("pve", [{"zfs": True}], indirect=True)
def test_the_zfs_cache_counts_as_free(case):
    case.pve.hosts["pve1"].arc = 16 * GIB
    case.guest["memory"] = "24GiB"

    findings = {finding.name: finding for finding in case.findings()}

    assert findings["memory"].result == findings["snapshots"].result == "ok"
    assert "30GiB are free, counting 16GiB of ZFS cache" in findings["memory"].detail
    assert "deletes the later ones" in findings["snapshots"].detail


@pytest.mark.parametrize("pve", [{"names": ("pve1.home.arpa", "192.168.1.10")}], indirect=True)
def test_an_endpoint_that_the_certificate_does_not_name(case):
    assert case.has_only("problem connection", "does not name 127.0.0.1, only pve1.home.arpa, 192.168.1.10")
    assert case.pve.log == []


def test_a_node_that_does_not_answer_is_no_finding(case):
    with serve() as gone:
        case.host["endpoint"] = gone.endpoint

    with pytest.raises(UnreachableError):
        case.findings()


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2", "pve3")}], indirect=True)
def test_a_node_that_is_down_does_not_stop_the_others(case):
    case.pve.plant_vm(100, node="pve3")
    case.pve.nodes["pve3"]["online"] = False
    assert case.problems_and_warnings() == []

    case.host["node"] = "pve3"
    assert case.has_only("problem node", "offline")


@pytest.mark.parametrize("pve", [{"nodes": ("pve1", "pve2", "pve3")}], indirect=True)
def test_a_cluster_without_quorum(case):
    case.pve.lose_quorum()

    assert case.has_only("problem quorum", "start its other nodes")


def test_pending_edits_stop_a_bridge_from_being_added(case):
    case.pve.plant_bridge("vmbr5", pending=True)

    assert [concern.partition(":")[0] for concern in case.problems_and_warnings()] == [
        "warning bridge",
        "problem links",
    ]


def test_a_hidden_bridge_is_a_missing_privilege_and_not_a_missing_bridge(case):
    case.pve.pveum("pveum acl delete /sdn/zones --users agentvm@pve --roles AgentvmAudit")
    case.pve.pveum("pveum acl delete /sdn/zones/localnetwork/vmbr0 --users agentvm@pve --roles AgentvmBridges")

    assert case.has_only("problem privileges", "SDN.Use on /sdn/zones/localnetwork/vmbr0", "pveum acl modify")


def test_a_privilege_that_hides_nothing_lets_the_other_checks_run(case):
    case.pve.pveum("pveum role modify AgentvmPool --privs VM.Audit")
    case.pve.plant_vm(210)

    assert [concern.partition(":")[0] for concern in case.problems_and_warnings()] == [
        "problem privileges",
        "problem ids",
    ]


@pytest.mark.parametrize("key", ["network.gateway_address", "guests.agent.address"])
@pytest.mark.parametrize(("answer", "result"), [("accepts", "problem"), ("refuses", "warning")])
def test_only_declared_addresses_are_probed(case, lan, answer, result, key):
    if key.startswith("guests"):
        case.without_gateway()
    lan.answers["192.168.1.210"] = answer

    assert case.has_only(f"{result} addresses", f"192.168.1.210 ({key})")
    assert sorted(lan.probed) == ["192.168.1.201", "192.168.1.210"]


@pytest.mark.parametrize(("own", "result"), [("192.168.1.51", "problem"), ("10.8.0.2", "warning"), (None, "warning")])
def test_a_workstation_that_the_guests_would_not_let_in(case, lan, own, result):
    lan.own = own and IPv4Address(own)

    assert case.has_only(f"{result} workstation", own or "no route")


def test_a_probe_tells_a_listener_from_a_closed_port():
    loopback = IPv4Address("127.0.0.1")
    with socket.socket() as listener:
        listener.bind((str(loopback), 0))
        assert route.probe_port(loopback, listener.getsockname()[1]) == "refuses"
        listener.listen()
        assert route.probe_port(loopback, listener.getsockname()[1]) == "accepts"
    assert route.own_address(loopback) == loopback
