import pytest

from tests.support.pve.testing import outcome, refused


def token_with(pve, privileges, *more):
    return pve.pveum(
        [
            f"pveum role add Some --privs '{privileges}'  # a comment",
            "pveum user add ops@pve",
            "pveum acl modify / --user ops@pve --role Some",
            "pveum user token add ops@pve ci --privsep 0",
            *more,
        ]
    )


@pytest.mark.parametrize(
    ("config", "missing"),
    [
        ({"cores": 2}, "VM.Config.CPU"),
        ({"ostype": "l26"}, "VM.Config.Options"),
        ({"serial0": "socket"}, "VM.Config.HWType"),
        ({"net0": "virtio,bridge=vmbr0,tag=7"}, "localnetwork/vmbr0/7, SDN.Use"),
        ({"scsi0": "local-lvm:8"}, "Datastore.AllocateSpace"),
        ({"ide3": "cdrom,media=cdrom"}, "Sys.Console"),
    ],
)
def test_each_key_needs_its_privilege(pve, node, config, missing):
    limited = pve.client(token_with(pve, "VM.Allocate VM.Config.Network")).nodes("pve1")
    with refused(f"403.*{missing}"):
        limited.qemu.post(vmid=100, **config)
    assert outcome(node, node.qemu.post(vmid=100, **config)) == "OK"


def test_tags_are_refused_in_the_task(pve):
    node = pve.client(token_with(pve, "VM.Allocate")).nodes("pve1")
    assert "VM.Config.Options" in outcome(node, node.qemu.post(vmid=100, tags="mine"))


def test_a_token_of_root_is_not_root(pve):
    node = pve.client(pve.pveum("pveum user token add root@pam ci --privsep 0")).nodes("pve1")
    with refused("only root can set 'args'"):
        node.qemu.post(vmid=100, args="-S")


def test_a_separated_token_has_what_both_hold(pve):
    token_with(pve, "VM.Audit Sys.Modify")
    api = pve.client(pve.pveum("pveum user token add ops@pve narrow"))
    assert api.access.permissions.get() == {}
    pve.pveum("pveum acl modify /vms --tokens 'ops@pve!narrow' --roles PVEVMAdmin")
    assert api.access.permissions.get() == {"/vms": {"VM.Audit": 1}}


def test_a_deeper_acl_replaces_the_inherited_one(pve):
    deeper = "pveum acl modify /storage --users ops@pve --roles PVEDatastoreUser --propagate 0"
    held = pve.client(token_with(pve, "Sys.Audit", deeper)).access.permissions.get
    assert held(path="/storage") == {"/storage": {"Datastore.Audit": 0, "Datastore.AllocateSpace": 0}}
    assert held(path="/storage/local") == {"/storage/local": {"Sys.Audit": 1}}


def test_bridges_are_hidden_without_an_sdn_privilege(pve):
    node = pve.client(token_with(pve, "Sys.Audit")).nodes("pve1")
    assert [entry["iface"] for entry in node.network.get()] == ["eno1"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pveum role add Old --privs VM.Monitor", "invalid privilege"),
        ("pveum role add PVEMine", "'PVE' namespace"),
        ("pveum acl modify /vm --users root@pam --roles NoAccess", "invalid ACL path"),
        ("pveum acl modify / --users nobody@pve --roles NoAccess", "does not exist"),
        ("pveum user add ops@pve --colour red", "not defined in schema"),
    ],
)
def test_a_wrong_pveum_line_is_refused(pve, line, complaint):
    with pytest.raises(ValueError, match=complaint):
        pve.pveum(line)
