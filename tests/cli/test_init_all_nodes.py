"""`init --all-nodes`, and `check`, `secret set` and `up` on the stacks that it writes."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from agentvm.engine import secret_store
from agentvm.engine.binary import find_pulumi
from agentvm.engine.cli import Engine
from agentvm.errors import FailedError
from agentvm.hosts.proxmox import api
from agentvm.hosts.proxmox.access import setup_token
from agentvm.hosts.proxmox.connection import Connection
from agentvm.hosts.proxmox.node import declared_addresses, declared_ids
from agentvm.operations import up
from agentvm.project import Project
from tests.cli.init_files import written_files
from tests.support.pve.endpoints import NODES, Endpoints, three_nodes

pytestmark = three_nodes


@pytest.fixture
def endpoints(node, monkeypatch):
    monkeypatch.setattr(api, "PAUSES", ())
    return Endpoints(node)


@pytest.fixture
def shared(node):
    return Path(f"stacks/{node.cluster_name}.shared.yaml")


def stacks():
    project = Project.find()
    return {name: project.stack(name).load() for name in project.stack_names()}


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def assert_nothing_collides():
    ids = [vmid for stack in stacks().values() for vmid in declared_ids(stack)]
    addresses = [address for stack in stacks().values() for address in declared_addresses(stack)]
    bridges = [stack.network.inner_bridge for stack in stacks().values()]
    for claimed in (ids, addresses, bridges):
        assert len(claimed) == len(set(claimed)) >= len(stacks())


def test_each_node_gets_its_own_endpoint_ids_and_addresses_and_the_rest_is_stated_once(
    cli, init, node, endpoints, shared
):
    node.plant_vm(10_177, node="pve3", ipconfig0="ip=192.168.1.250/24")
    node.plant_bridge("vmbr7", node="pve3", cidr="192.168.1.249/24")
    node.hosts["pve2"].cpus = 2

    result = init("--all-nodes", "--enable-firewall", "--bridge", "vmbr0")

    assert result.status == 0, result
    found = stacks()
    assert {name: stack.host.node for name, stack in found.items()} == {name: name for name in NODES}
    assert [stack.host.endpoint for stack in found.values()] == [node.endpoint, *map(endpoints.of, NODES[1:])]
    assert [stack.guests["agent"].id for stack in found.values()] == [10_001, 10_201, 10_301]
    assert {stack.guests["agent"].cores for stack in found.values()} == {2}
    taken = {str(address) for stack in found.values() for address in declared_addresses(stack)}
    assert taken.isdisjoint({"192.168.1.250", "192.168.1.249"})
    assert_nothing_collides()
    for key in ("subnet:", "workstations:", "disks:", "memory:", "enable_firewall:"):
        assert [path for path in Path("stacks").glob("*.yaml") if key in path.read_text()] == [shared]
    assert result.out.count("The token lacks") == 1
    assert all(f"vmbr{block}" in result.out.partition("Before `up`, run")[2] for block in (10_000, 10_200, 10_300))
    assert cli("check", "--stack", "pve2").status == 0


def test_a_node_that_differs_says_so_in_its_own_file(init, node, endpoints):
    node.hosts["pve2"].interfaces["vmbr0"] |= {"cidr": "10.9.0.11/24", "gateway": "10.9.0.1"}

    assert init("--all-nodes").status == 0

    assert [str(stack.network.router) for stack in stacks().values()] == ["192.168.1.1", "10.9.0.1", "192.168.1.1"]
    assert stacks()["pve2"].network.gateway_address in stacks()["pve2"].network.subnet
    assert "subnet" not in Path("stacks/Pulumi.pve3.yaml").read_text()


def test_a_node_that_comes_later_follows_the_edited_settings_and_changes_no_file(cli, init, endpoints, shared):
    endpoints.switch_off("pve1")
    first = init("--all-nodes")
    assert first.status == 3
    assert "offline: pve1" in first.err
    assert list(stacks()) == ["pve2", "pve3"]
    edit(shared, "workstations: [192.168.1.50]", "workstations: [192.168.1.60]")
    edit(shared, "  agentvm:guests:\n", "  agentvm:guests:\n    second: {id_offset: 2}\n")
    before = {path: path.read_bytes() for path in written_files()}
    endpoints.switch_on("pve1")
    endpoints.switch_off("pve2")

    second = cli("init", "--all-nodes")

    assert second.status == 0, second
    assert {path: path.read_bytes() for path in before} == before
    assert stacks()["pve1"].network.workstations == stacks()["pve2"].network.workstations
    assert stacks()["pve1"].guests["second"].id == 10_202
    assert_nothing_collides()
    assert "nothing was written" in cli("init", "--all-nodes").out


def test_a_node_that_does_not_answer_itself_is_reached_through_the_endpoint_with_a_warning(init, node, endpoints):
    endpoints.close("pve3")

    result = init("--all-nodes")

    assert stacks()["pve3"].host.endpoint == node.endpoint
    assert result.out.count(f"so it needs {node.endpoint} to be up") == 1


@pytest.mark.parametrize("flag", ["--node=pve1", "--gateway-address=192.168.1.9", "--disks=nonesuch"])
def test_a_flag_that_cannot_hold_for_every_node_writes_nothing(init, endpoints, flag):
    result = init("--all-nodes", flag)

    assert result.status == 2
    assert flag.partition("=")[0] in result.err
    assert written_files() == []


def test_a_stack_that_has_a_nodes_name_is_not_overwritten(cli, init, endpoints):
    assert cli("init", "--stack", "pve2").status == 0
    before = {path: path.read_bytes() for path in written_files()}

    assert "Pulumi.pve2.yaml exists already" in init("--all-nodes").err
    assert {path: path.read_bytes() for path in written_files()} == before


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("id: 10150", "id: 10049", "template.id + 1: the id 10050 is also template.id of the stack pve1"),
        ("192.168.1.247", "192.168.1.250", "the address 192.168.1.250 is also template.address of the stack pve1"),
        ('"pve2"\n  agentvm:network:', "pve1\n  agentvm:network:\n    gateway_bridge: vmbr10000", "vmbr10000 on pve1"),
    ],
    ids=["id", "address", "bridge"],
)
def test_check_and_up_catch_a_collision_made_by_hand(cli, init, endpoints, old, new, said):
    init("--all-nodes")
    edit("stacks/Pulumi.pve2.yaml", old, new)

    for command in (["check", "--stack", "pve2"], ["check", "stacks/Pulumi.pve2.yaml"]):
        assert (result := cli(*command)).status == 2
        assert said in result.err
    assert cli("check", "--stack", "pve3").status == 0
    assert "they are on one cluster" in cli("up", "--all-stacks", "--yes").err


def test_one_setup_token_serves_every_node(init, endpoints):
    init("--all-nodes")

    for name, stack in stacks().items():
        assert setup_token.find(Connection(Project.find().stack(name), stack.host).api, f"/nodes/{name}")


@pytest.mark.skipif(not find_pulumi(), reason="the Pulumi CLI is not installed")
def test_the_token_and_a_secret_are_entered_once_even_for_a_later_node(cli, init, node, endpoints, monkeypatch):
    monkeypatch.delenv(api.TOKEN_VARIABLE)
    endpoints.switch_off("pve3")
    init("--all-nodes", stdin=node.token)
    assert cli("secret", "set", "NPM", "--all-stacks", stdin="made-up-value\n").status == 0
    endpoints.switch_on("pve3")

    assert (result := cli("init", "--all-nodes")).status == 0, result

    for name in NODES:
        engine = Engine(Project.find().stack(name))
        assert engine.stored_token() == node.token
    assert secret_store.read(engine, {"NPM": "the test"}) == {"NPM": "made-up-value"}
    assert [path for path in written_files() if node.secret.encode() in path.read_bytes()] == []


@pytest.fixture
def converged(cli, init, endpoints, monkeypatch):
    """The stacks that `up` has been given. tests/faults/test_all_stacks.py has the real one."""
    init("--all-nodes")
    cli("init", "--stack", "example")
    names = []

    def converge(files, *_, **__):
        names.append(files.name)
        if (Path("broken") / files.name).exists():
            raise FailedError("the bake failed", "see its log")
        return SimpleNamespace(files=files, stack=files.load())

    monkeypatch.setattr(up, "up", converge)
    return names


def test_up_asks_before_it_makes_machines_and_leaves_out_a_stack_that_was_only_written(cli, node, converged):
    node.log.clear()
    refused = cli("up", "--all-stacks")
    assert refused.status == 1
    assert "stacks that have none: pve1, pve2, pve3" in refused.err
    assert node.log == []
    assert converged == []

    result = cli("up", "--all-stacks", "--yes", "--no-verify")

    assert result.status == 0
    assert converged == list(NODES)
    assert "`agentvm:shared`: example." in result.err


def test_up_names_a_node_that_is_down_and_a_stack_that_fails_and_goes_on(cli, endpoints, converged):
    endpoints.switch_off("pve2")
    Path("broken/pve1").mkdir(parents=True)

    result = cli("up", "--all-stacks", "--yes", "--no-verify")

    assert result.status == 3
    assert converged == ["pve1", "pve3"]
    assert "Up: pve3." in result.out
    assert f"pve1: the bake failed\n  pve2: {endpoints.of('pve2')} cannot be reached" in result.err


def test_up_changes_nothing_without_quorum(cli, node, converged):
    node.quorate = False

    result = cli("up", "--all-stacks", "--yes")

    assert result.status == 3
    assert "pve2 has no quorum" in result.err
    assert converged == []


@pytest.mark.parametrize("command", ["status", "runs", "run prompt"])
def test_no_other_command_contacts_a_stack_that_has_never_been_up(cli, init, node, endpoints, command):
    init("--all-nodes")
    node.log.clear()

    result = cli(*command.split(), "--all-stacks")

    assert result.status == 2
    assert "no stack has been up on this computer" in result.err
    assert node.log == []
