"""The tokens that an owner may have, made on the fake by the lines that agentvm prints."""

from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.hosts.proxmox.access import privileges, roles, setup_token
from agentvm.hosts.proxmox.api import Api

# The commands for the token, as release 9e26ed3 printed them.
WIDE = """
pveum user add agentvm@pve
pveum role add AgentvmDatacenter --privs Sys.Audit,Sys.Modify
pveum role add AgentvmNodes --privs Sys.Audit,Sys.AccessNetwork,Sys.Modify
pveum role add AgentvmGuests --privs VM.Allocate,VM.Audit,VM.Clone,VM.PowerMgmt,VM.Snapshot,VM.Snapshot.Rollback,\
VM.Config.CDROM,VM.Config.CPU,VM.Config.Disk,VM.Config.HWType,VM.Config.Memory,VM.Config.Network,VM.Config.Options,\
VM.GuestAgent.Audit
pveum role add AgentvmDisks --privs Datastore.Audit,Datastore.AllocateSpace
pveum role add AgentvmFiles --privs Datastore.Audit,Datastore.AllocateSpace,Datastore.AllocateTemplate,\
Datastore.Allocate
pveum role add AgentvmBridges --privs SDN.Use
pveum acl modify / --users agentvm@pve --roles AgentvmDatacenter --propagate 0
pveum acl modify /nodes --users agentvm@pve --roles AgentvmNodes
pveum acl modify /vms --users agentvm@pve --roles AgentvmGuests
pveum acl modify /storage --users agentvm@pve --roles AgentvmDisks
pveum acl modify /storage/local --users agentvm@pve --roles AgentvmFiles
pveum acl modify /sdn/zones/localnetwork --users agentvm@pve --roles AgentvmBridges
pveum user token add agentvm@pve agentvm --privsep 0
"""


def lasting(pve, *bridges):
    """Create and return the main token, which may also use these bridges."""
    paths = [f"{privileges.LOCAL_BRIDGES}/{bridge}" for bridge in bridges]
    grants = [roles.grant_command(path, roles.BRIDGES, privileges.USER) for path in paths]
    return pve.pveum([*privileges.token_commands(), *grants])


def grant_setup(pve, monkeypatch):
    secret = pve.pveum(setup_token.commands(set(pve.roles))).partition("=")[2]
    monkeypatch.setenv(setup_token.VARIABLE, secret)


def expire_setup(pve):
    pve.expiries[setup_token.USER] = 1


def confine(project, monkeypatch):
    """Give a project what a new owner has: the main token, its storage, and a setup token.

    The VMs that it has already are put in the pool.
    """
    project.pve.token = lasting(project.pve, "vmbr200")
    for vm in project.pve.vms:
        if vm not in project.pve.planted:
            project.pve.pveum(f"pveum pool modify agentvm --vms {vm.vmid}")
    monkeypatch.setenv(TOKEN_VARIABLE, project.pve.token)
    grant_setup(project.pve, monkeypatch)
    project.host["files"] = privileges.STORAGE
    project.save()
    return project


def widen(project, monkeypatch):
    """Give a project the token of release 9e26ed3."""
    project.pve.token = project.pve.pveum(WIDE)
    monkeypatch.setenv(TOKEN_VARIABLE, project.pve.token)
    return project


def follow(pve, fix, monkeypatch):
    """Run the lines under a fix's heading, and hand over the setup token if they make one."""
    if (made := pve.pveum(fix.partition("\n")[2])) and made.startswith(setup_token.USER):
        monkeypatch.setenv(setup_token.VARIABLE, made.partition("=")[2])


def client(pve, token=None):
    return Api(pve.endpoint, token or pve.token, pve.ca_file)
