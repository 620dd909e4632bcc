import socket

import pytest

from agentvm.policy import Ruleset
from agentvm.spec import LocalNetwork
from tests.hosts.local.lab import reaches
from tests.support.standins.internet import FORGE, LAN_SERVER, WEB, internet_beside


@pytest.fixture
def internet(lab):
    with internet_beside(lab.router, LocalNetwork.ROUTER) as internet:
        for address in (WEB, FORGE, LAN_SERVER):
            internet.accept(address, 22, lambda connection: connection.sendall(connection.recv(64)))
        yield internet


def test_internet_is_https_to_public_addresses_and_ssh_to_forges(lab, internet):
    forges = lab.deployment.files.project.root / "firewall/forges"
    forges.mkdir(parents=True)
    (forges / "own.txt").write_text(f"{FORGE}\n")
    lab.store("agent")
    guest = lab.guest("agent")
    tried = [(address, port) for address in (WEB, FORGE, LAN_SERVER) for port in (22, 80, 443)]
    assert all(reaches(lab.router, *target) for target in tried)
    assert [target for target in tried if reaches(guest, *target)] == [(WEB, 443), (FORGE, 22), (FORGE, 443)]


def test_tap_with_no_rules_passes_nothing(lab, internet):
    lab.store("other")
    assert reaches(lab.guest("other"), WEB, 443)
    assert not reaches(lab.guest("agent"), WEB, 443)


def test_missing_set_allows_nothing(lab, internet):
    rules = lab.deployment.rules(lab.deployment.machine("agent"))
    lab.store("agent", Ruleset(ipsets={k: v for k, v in rules.ipsets.items() if k != "public"}, rules=rules.rules))
    assert not reaches(lab.guest("agent"), WEB, 443)


def test_rule_that_is_taken_away_ends_its_flows(lab, internet):
    lab.store("agent")
    received = []
    internet.accept(WEB, 4443, lambda connection: received.extend(iter(lambda: connection.recv(64), b"")))
    rules = lab.deployment.rules(lab.deployment.machine("agent"))
    wider = [rule.model_copy(update={"dport": "4443"}) if rule.dport == "443" else rule for rule in rules.rules]
    lab.store("agent", Ruleset(ipsets=rules.ipsets, rules=wider))
    with lab.guest("agent").open_socket(socket.AF_INET, socket.SOCK_STREAM) as flow:
        flow.settimeout(5)
        flow.connect((WEB, 4443))
        lab.store("agent")
        flow.sendall(b"late")
        with pytest.raises(ConnectionResetError):
            flow.recv(1)
    assert received == []


@pytest.mark.parametrize(
    "change",
    [
        "flush ruleset",
        "flush chain inet agentvm leaving",
        "insert rule inet agentvm to-host accept",
        "add table ip theirs",
    ],
)
def test_change_by_hand_is_read_back_and_undone_by_a_load(lab, change):
    lab.store("agent")
    assert lab.host.firewall.faults() == []
    lab.router.run("nft", change)
    assert lab.host.vm(lab.deployment.machine("agent")).read_firewall().faults != []
    lab.host.firewall.load()
    assert lab.host.firewall.faults() == []


def test_stored_rules_read_back_as_the_declared_text(lab):
    machine = lab.deployment.machine("agent")
    lab.store("agent")
    assert lab.host.vm(machine).read_firewall().text == lab.deployment.firewall(machine)


def test_set_that_no_rule_names_any_more_is_no_difference(lab):
    machine = lab.deployment.machine("agent")
    rules = lab.deployment.rules(machine)
    lab.store("agent", Ruleset(ipsets=rules.ipsets | {"old": rules.ipsets["public"]}, rules=rules.rules))
    assert lab.host.vm(machine).read_firewall().text == lab.deployment.firewall(machine)


def test_an_edit_that_was_killed_is_finished_and_one_by_hand_is_not_hidden(lab, monkeypatch):
    def recover():
        return lab.host.installation.clear_leftovers(lab.deployment.stack, [])

    with monkeypatch.context() as killed:
        killed.setattr(lab.host.firewall, "load", lambda: None)
        lab.store("agent")
    assert lab.host.firewall.faults()
    assert len(recover()) == 1
    assert lab.host.firewall.faults() == []
    lab.router.run("nft", "flush chain inet agentvm leaving")
    assert recover() == []
    assert lab.host.firewall.faults()
