"""Helpers that several tests of the Proxmox host share. `lab` is a `ProxmoxProject`."""

from agentvm import policy, steps
from agentvm.guest import bake
from agentvm.spec import builder_machine
from tests.support.pve.project import GUEST

STOCK = "local:import/stock.qcow2"


def recipe(lab):
    deployment = lab.deployment()
    return bake.recipe_for(lab.files.project, deployment.stack.template, deployment.host)


def bake_image(lab):
    """Bake the stack's image from STOCK. The builder's IP sets are cut to two entries each, for speed."""
    deployment = lab.deployment()
    stack, rules = deployment.stack, policy.builder_rules(deployment.stack)
    few = rules.model_copy(update={"ipsets": {name: entries[:2] for name, entries in rules.ipsets.items()}})
    deployment.host.datacenter.turn_on()
    machine = builder_machine(stack)
    return bake.bake(lab.files, deployment.host, machine, recipe(lab), rules=few, dns=(), stock=STOCK)


def incarnation_step(lab, disk="32GiB", **inputs):
    return lab.step(steps.VmInstance, vm=str(GUEST), key="guests.agent.id", disk=disk, **inputs)


def start_step(lab, name="agent"):
    machine = lab.machine(name)
    return lab.step(steps.Start, vm="one", machine=machine, firewall=lab.deployment().firewall(machine))


def edit_nic(lab, old, new, vmid=GUEST, nic="net0"):
    config = lab.pve.vm(vmid).config
    config[nic] = config[nic].replace(old, new)


def change_everything(lab):
    """Change every part of the guest's boundary by hand, and return the text that should report each change."""
    firewall, config = lab.stored_firewall(), lab.pve.vm(GUEST).config
    firewall["options"].update(enable=0, policy_out="ACCEPT")
    firewall["rules"].insert(0, firewall["rules"].pop())
    firewall["rules"].append({"type": "out", "action": "ACCEPT", "enable": 1})
    firewall["ipset"]["public"].append({"cidr": "10.0.0.0/8"})
    config.update(net0=config["net0"].replace("vmbr0", "vmbr1"), net3="virtio=02:00:00:00:00:03,bridge=vmbr0")
    config.update(virtiofs0="work", hostpci0="mapping=gpu", usb1="mapping=key")
    lab.pve.firewall_config("cluster")["options"].update(enable=0)
    return [
        "the datacenter firewall is off",
        "unexpected `enable: 0`",
        "unexpected `policy_out: ACCEPT`",
        "misplaced `OUT REJECT # all else`",
        "unexpected `OUT ACCEPT`",
        "unexpected `10.0.0.0/8`",
        "net0 is not `virtio=02:A6:C0:00:02:D2,bridge=vmbr0",
        "net3 is not in the stack",
        "virtiofs0 (a shared folder) is not in the stack",
        "hostpci0 (a PCI device of the node) is not in the stack",
        "usb1 (a USB device of the node) is not in the stack",
    ]
