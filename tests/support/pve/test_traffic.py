import pytest
import requests

from tests.support.pve.testing import outcome, refused


def test_requests_are_logged(pve, node):
    node.qemu.post(vmid=100)
    with refused("401"):
        pve.client("admin@pve!test=mistyped").version.get()
    assert [(r.method, r.path, r.params, r.status) for r in pve.log] == [
        ("POST", "/nodes/pve1/qemu", {"vmid": "100"}, 200),
        ("GET", "/version", {}, 401),
    ]
    assert pve.log[0].time < pve.log[1].time
    assert pve.log[0].user_agent.startswith("python-requests")


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize(("kind", "message"), [("5xx", "500"), ("lock", "lock"), ("timeout", "596")])
def test_the_nth_write_fails_once(pve, node, kind, message, after):
    fault = pve.inject(kind, write=2, after=after, seconds=0)
    node.qemu.post(vmid=100)
    node.qemu.get()
    with refused(message):
        node.qemu.post(vmid=101)
    node.qemu.post(vmid=102)
    assert list(pve.inventory()["vms"]) == ([100, 101, 102] if after else [100, 102])
    assert fault.hits == [pve.writes[1]]


def test_a_task_can_fail(pve, node, vm):
    pve.inject("task", method="POST", path="/clone$")
    assert outcome(node, vm.snapshot.post(snapname="base")) == "OK"
    assert outcome(node, vm.clone.post(newid=101)) == "injected failure"
    assert pve.vm(101) is None


def test_a_timeout_hangs(pve):
    pve.inject("timeout", path="/version")
    headers = {"Authorization": f"PVEAPIToken={pve.token}"}
    with pytest.raises(requests.ReadTimeout):
        requests.get(f"{pve.endpoint}/api2/json/version", headers=headers, verify=str(pve.ca_file), timeout=0.2)


@pytest.mark.parametrize("after", [False, True])
def test_a_callback_runs_at_the_nth_write(pve, node, after):
    seen = []
    pve.at_write(1, lambda request: seen.append(100 in pve.inventory()["vms"]), after=after)
    node.qemu.post(vmid=100)
    assert seen == [after]
    assert pve.vm(100)


def test_a_dropped_write_has_no_effect(pve, node):
    pve.at_write(1, lambda request: None, drop=True)
    with refused("500"):
        node.qemu.post(vmid=100)
    assert pve.vm(100) is None


def test_a_trailing_slash_is_ignored(pve, vm):
    url = f"{pve.endpoint}/api2/json/nodes/pve1/qemu/100/"
    requests.delete(url, headers={"Authorization": f"PVEAPIToken={pve.token}"}, verify=str(pve.ca_file), timeout=5)
    assert pve.vm(100) is None


def test_a_write_that_is_not_modelled_does_not_pass_for_done(vm):
    with refused("501.*does not model"):
        vm.move_disk.post(disk="scsi0", storage="local")
