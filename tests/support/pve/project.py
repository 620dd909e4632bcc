"""A project whose stack is on the fake. It fetches nothing, and no packet goes to a guest's address."""

import json
import os
import shutil
import sys
from pathlib import Path

import yaml

from agentvm.guest.deployment import Deployment
from agentvm.guest.ssh import authorized_keys
from agentvm.hosts.proxmox import hardware, origin, witness
from agentvm.hosts.witness import WitnessKeys
from agentvm.policy import OPTIONS, format_network, witness_rules
from agentvm.project import Project, StackFiles, approval
from agentvm.project.keys import KeyPair
from agentvm.spec import Template, lasting_machines

CHECKOUT = Path(__file__).parents[3]
STOCK = "https://images.example/noble.img"
DIGEST = "0123456789abcdef" * 4

GATEWAY, GUEST, TEMPLATE, BUILDER = 200, 210, 9000, 9001
LINKS = f"vmbr{GATEWAY}"

# A test saves its stack many times, and libyaml is several times quicker.
_LOADER, _DUMPER = getattr(yaml, "CSafeLoader", yaml.SafeLoader), getattr(yaml, "CSafeDumper", yaml.SafeDumper)

_REPORT = f'"{sys.executable}" -I -S "{Path(__file__).with_name("gateway_report.py")}"'
# A fake `ssh`. A bake fails while the project has a file named `broken-bake`. The gateway reports its last payload.
SSH = f"""#!/bin/sh
case "$*" in
    *" cross "*) ASK_WITNESS ;;
    *"-- gateway sudo tar "*) exec cat >gateway.tar ;;
    *"gatewayctl.py report") exec {_REPORT} ;;
    *"/certificates/ca.crt "*) exec {_REPORT} authority ;;
    *"-- agent sudo tar "*) exec cat >agent.tar ;;
    *" inventory") cat >/dev/null; [ -e work.json ] && exec cat work.json; exec echo [] ;;
    *"/agentvm-jobs report") exec echo '{{"now": 0, "jobs": {{}}}}' ;;
    *"python3 -I -S - dev "*) cat >/dev/null; [ -e in-use.json ] && exec cat in-use.json; exec echo [] ;;
    *"date +%s") exec date +%s ;;
    *bake.sh*) [ ! -e broken-bake ] || {{ echo "E: Unable to locate package nonesuch"; exit 100; }} ;;
esac
cat >/dev/null
"""


def leave_work(root):
    """Make the fake `ssh` report unfetched work in every guest, and return how messages name that work."""
    found = {"place": "~", "kind": "files", "what": "the file notes", "key": "sum-" + "0" * 64}
    (root / "work.json").write_text(json.dumps([found]))
    return "~: the file notes"


class ProxmoxProject:
    """A project on the fake node. Edit `host`, `network`, `template` and `guests`, then call `save`."""

    def __init__(self, root, pve):
        self.root, self.pve = root, pve
        self.files = StackFiles(Project(root), "lab")
        self.host = {"kind": "proxmox", "endpoint": pve.endpoint, "node": pve.node, "disks": pve.disk_storage}
        self.host["enable_firewall"] = True
        self.network = {"topology": "lan", "subnet": "192.0.2.0/24", "router": "192.0.2.1"}
        self.network |= {"workstations": ["192.0.2.20"], "dns": ["203.0.113.53"]}
        self.template = {"id": TEMPLATE, "address": "192.0.2.199"}
        self.template["image"] = {"url": STOCK, "checksum": f"sha256:{DIGEST}"}
        self.guests = {"agent": {"id": GUEST, "address": "192.0.2.210"}}
        pve.register_url(STOCK, checksum=DIGEST)

        for directory in ("stacks", "bin", "firewall/forges"):
            (root / directory).mkdir(parents=True)
        for name in ("Pulumi.yaml", "__main__.py"):
            shutil.copy(CHECKOUT / name, root)
        approval.record_new(root)
        shutil.copy(pve.ca_file, root / "stacks" / "lab.ca.pem")
        claude = {"url": "https://registry.example/claude.tgz", "checksum": f"sha256:{DIGEST}"}
        (root / "pins.json").write_text(json.dumps({f"claude-{Template.model_fields['claude'].default}": claude}))
        self.set_forges("198.51.100.0/28", "198.51.100.100")
        (root / "bin" / "ssh").write_text(self.ssh_script)
        (root / "bin" / "ssh").chmod(0o755)
        self.save()

    @property
    def ssh_script(self):
        return SSH.replace("ASK_WITNESS", self.pve.ask_witness)

    def enter(self, monkeypatch):
        monkeypatch.chdir(self.root)
        for name in [name for name in os.environ if name.startswith(("PULUMI_", "PROXMOX_", "AGENTVM_"))]:
            monkeypatch.delenv(name)
        variables = {
            "PATH": f"{self.root / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": CHECKOUT,
            "PULUMI_HOME": self.root / "home" / "pulumi",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "XDG_CACHE_HOME": self.root / "home" / "cache",
            "XDG_DATA_HOME": self.root / "home" / "data",
            "PROXMOX_VE_API_TOKEN": self.pve.token,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return self

    def isolate(self):
        """Change the stack's topology from `lan` to `isolated`."""
        self.network |= {"topology": "isolated", "gateway_id": GATEWAY, "gateway_address": "192.0.2.200", "slots": 2}
        for guest in self.guests.values():
            del guest["address"]
        self.save()
        return self

    @property
    def settings(self):
        return {f"agentvm:{name}": getattr(self, name) for name in ("host", "network", "template", "guests")}

    def save(self):
        """Write the stack file, keeping what Pulumi has added to it."""
        document = yaml.load(self.files.file.read_text(), _LOADER) if self.files.file.exists() else {"config": {}}
        document["config"] |= self.settings
        self.files.file.write_text(yaml.dump(document, Dumper=_DUMPER))

    def set_forges(self, *ranges):
        (self.root / "firewall" / "forges" / "github.txt").write_text("".join(f"{entry}\n" for entry in ranges))

    def deployment(self):
        self.save()
        return Deployment(self.files, self.files.load())

    def machine(self, name="agent"):
        return next(machine for machine in lasting_machines(self.deployment().stack) if machine.name == name)

    def faults(self, name="agent"):
        return self.deployment().faults(self.machine(name))

    def plant_guest(self, *own_tags, name="agent", running=False):
        """Create a guest or the gateway as `up` would, stopped unless `running`, and return its `NodeVm`."""
        deployment = self.deployment()
        machine, node = self.machine(name), deployment.host.node
        if bridge := machine.first_hop.inner_bridge:
            self.pve.plant_bridge(bridge, node=self.host["node"], comments=node.tag, bridge_vlan_aware=1)
        disk = f"{node.spec.disks}:{machine.disk // 1024},discard=on,iothread=1,ssd=1,backup=0"
        config = hardware.settings(machine) | {"scsi0": disk, "description": node.origin_note(machine.id)}
        config["cpu"] += "".join(f",flags={flag}" for flag in hardware.cpu_flags(self.pve.version))
        tags = ";".join([node.tag, "gateway" if machine.slots else "guest", *own_tags])
        node.api.post(f"{node.path}/qemu", vmid=machine.id, tags=tags, **config)
        vm = node.vm(machine.id)
        rules = deployment.rules(machine)
        # The sets' entries are stored directly, since one request for each would make every test slow.
        vm.firewall.write(rules.model_copy(update={"ipsets": dict.fromkeys(rules.ipsets, ())}))
        for ipset, entries in rules.ipsets.items():
            self.stored_firewall(vm.id)["ipset"][ipset] = [
                {"cidr": cidr} for cidr in sorted(map(format_network, entries))
            ]
        deployment.host.datacenter.turn_on()
        self.plant_witness(running=running)
        if running:
            self.pve.firewall_cycle()
            vm.start()
        return vm

    def plant_template(self):
        node = self.deployment().host.node
        settings = {"name": origin.TEMPLATE_NAME, "tags": f"{node.tag};template;unused;recipe-0a", "template": 1}
        settings["description"] = node.origin_note(TEMPLATE)
        node.api.post(f"{node.path}/qemu", vmid=TEMPLATE, scsi0=f"{node.spec.disks}:8", **settings)
        return node.vm(TEMPLATE)

    def plant_witness(self, *, running=False):
        """Create the witness directly, without a template to clone it from."""
        deployment = self.deployment()
        host = deployment.host
        machine = host.witness.machine(deployment.stack)
        if not self.pve.vm(machine.id):
            keys = WitnessKeys(KeyPair.generate().public, authorized_keys.authorized_keys(self.files))
            config = {"tags": f"{host.node.tag};witness", "description": witness.describe_witness(machine, keys)}
            config["net0"] = str(hardware.nics(machine)["net0"])
            self.pve.planted.remove(
                self.pve.plant_vm(
                    machine.id, machine.name, node=self.host["node"], firewall={"options": OPTIONS}, **config
                )
            )
        if running and self.pve.vm(machine.id).status != "running":
            host.witness.mark(machine, witness_rules(deployment.stack))
            host.vm(machine).start()

    @property
    def witness(self):
        deployment = self.deployment()
        return deployment.host.witness.machine(deployment.stack)

    def stored_firewall(self, vmid=GUEST):
        return self.pve.firewall_config("vm", self.host["node"], vmid)

    def step(self, kind, **inputs):
        return kind(stack=self.files.name, on=self.deployment().stack.host, **inputs)
