"""The backend for Proxmox. Pulumi replaces a guest only if `Machine.identity` (name, address and VMID) changes."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import pulumi
import pulumi_proxmoxve as proxmox
from pulumi import Output, Resource, ResourceOptions

from agentvm import readings
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.hosts.proxmox import hardware, preflight, storages, tags, templates
from agentvm.hosts.proxmox.access import pool, privileges
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.hosts.proxmox.node import id_key
from agentvm.policy import Ranges, Rule
from agentvm.spec import Machine, Recipe, builder_machine
from agentvm.steps.proxmox import DatacenterFirewall, OwnBridge, PoolMembers, VmInstance

from ..component import after, unknown
from ..step import StepResource, Steps
from . import Backend, TemplateRef, VmRef, proxmox_vm
from .proxmox_firewall import PluginFirewall

DOWNLOAD_TIMEOUT = 3600

P = ParamSpec("P")
T = TypeVar("T")


def _planning(method: Callable[Concatenate["ProxmoxBackend", P], T]) -> Callable[Concatenate["ProxmoxBackend", P], T]:
    """Have a method see the node as the program first saw it. The steps look again before they change anything."""

    @wraps(method)
    def plan(backend: "ProxmoxBackend", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with readings.shared(backend.answers):
            return method(backend, *args, **kwargs)

    return plan


class ProxmoxBackend(Backend):
    def __init__(self, deployment: Deployment, step: Steps, token: Output[str] | None) -> None:
        assert isinstance(deployment.host, ProxmoxHost)
        self._host = deployment.host
        self._node = deployment.host.node
        self._spec = self._node.spec
        self._stack = deployment.stack
        self._step = step
        self._token = token
        self._clones = proxmox_vm.CloneQueue()
        self.answers: readings.Answers = {}

    @_planning
    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        preflight.check(self._node, self._stack)
        if not pulumi.runtime.is_dry_run():
            preflight.await_backups(self._node, self._stack)
        if side_effects := self._host.datacenter.check_turn_on():
            pulumi.warn(f"the datacenter firewall is off; {side_effects}")
        self._require_privileges()
        self._lacks_witness = not self._node.own_vm(self._host.witness.machine(self._stack).id)
        self._pool = pool.usable_name(self._host.api)
        self._provider = proxmox.Provider(
            "proxmox",
            endpoint=self._spec.endpoint,
            insecure=False,  # This is explicit, so that PROXMOX_VE_INSECURE cannot override it.
            # If the token is in the environment, the Proxmox plugin reads it there, so it stays out of the state.
            api_token=None if os.environ.get(TOKEN_VARIABLE) else self._token,
        )
        self._firewall = PluginFirewall(self._spec.node, self._provider)
        members = [self._step(PoolMembers, "pool", opts)] if self._pool else []
        return [self._step(DatacenterFirewall, "datacenter", opts), *members]

    @_planning
    def stock_image(self, name: str, recipe: Recipe | None, opts: ResourceOptions) -> Output[str]:
        """Declare the download of the stock image. In a preview that lacks the recipe, its source is unknown."""
        source = self._stock_source(recipe) if recipe else dict.fromkeys(("url", "file_name", "checksum"), unknown())
        # Once the image is baked, download nothing: a failed `agentvm update` may have left a URL that no longer works.
        is_baked = recipe and self._host.images.find(recipe)
        ignored = ["url", "fileName", "checksum", "checksumAlgorithm"] if is_baked else []
        return proxmox.download.File(
            name,
            node_name=self._spec.node,
            datastore_id=self._spec.files,
            content_type="import",
            **source,
            overwrite=False,
            overwrite_unmanaged=True,  # Any existing file of this name is ours: the name has the stack's tag.
            upload_timeout=DOWNLOAD_TIMEOUT,
            opts=self._options(opts, ignore_changes=ignored),
        ).id

    @_planning
    def template(self, name: str, recipe: str, image: Output[str], opts: ResourceOptions) -> TemplateRef:
        """Declare a template with no NIC. It imports the baked disk, since cloning would also copy firewall rules."""
        current = templates.find_current(self._node, self._stack, recipe)
        vmid = current.id if current else templates.id_for_new(self._node, self._stack)
        machine = builder_machine(self._stack).model_copy(update={"id": vmid})
        disk: dict[str, Any] = {"import_from": image, "file_format": self._node.disk_format()}
        own_tags = self._tags(tags.TEMPLATE, tags.recipe_tag(recipe))
        # Changing `import_from` has no effect, so the description holds the image's digest to force a replacement.
        arguments = proxmox_vm.arguments(self._node, machine, seed=proxmox_vm.NO_SEED, **disk)
        arguments["description"] = self._node.description_for_new_vm(vmid, own_tags)
        ignored = self._ignored_inputs(machine, "disks", "poolId", "tags") if current else []
        # A template stays on its storage when `host.disks` changes, and a clone on another storage must be a copy.
        storage = templates.storage_of(current) if current else self._spec.disks
        settings = storages.settings(self._node.api).get(storage, {})
        links = storage == self._spec.disks and storages.has_linked_clones(settings)
        retained = storages.clones_need_template(settings) or None  # Its instance step then sees to its deletion.
        resource = proxmox.VmLegacy(
            name,
            node_name=self._spec.node,
            vm_id=vmid,
            pool_id=self._pool,
            name="agentvm-template",
            template=True,
            **arguments,
            opts=self._options(
                opts, replace_on_changes=["description"], ignore_changes=ignored, retain_on_delete=retained
            ),
        )
        vm = self._declare_instance_step(name, machine, resource, "template.id", opts, retained=retained)
        return TemplateRef(vmid, recipe, [resource, self._firewall.options(name, vm, opts)], links)

    @_planning
    def vm(self, machine: Machine, template: TemplateRef, seed: StepResource, opts: ResourceOptions) -> VmRef:
        keep_seed = self._has_seed_on_old_storage(machine)
        iso = proxmox.FileLegacy(
            machine.name,
            node_name=after(seed.urn, Output.from_input(self._spec.node)),
            datastore_id=self._spec.files,
            content_type="iso",
            source_file=proxmox.FileLegacySourceFileArgs(path=seed.output("path"), checksum=seed.output("sha256")),
            # A VM restored from a snapshot will not start without the ISO that it had then, so never replace the ISO.
            opts=self._options(opts, ignore_changes=["sourceFile", "datastoreId"], retain_on_delete=keep_seed),
        )
        assert machine.id
        assert template.vm_id
        existing = self._node.own_vm(machine.id)
        resource = proxmox.VmLegacy(
            machine.name,
            node_name=self._spec.node,
            vm_id=after(seed.urn, Output.from_input(machine.id)),
            pool_id=self._pool,
            name=self._clones.after_previous(machine.name),
            tags=self._tags(tags.GATEWAY if machine.slots else tags.GUEST, tags.recipe_tag(template.recipe)),
            clone=proxmox_vm.clone(template.vm_id, None if template.links else self._spec.disks),
            network_devices=proxmox_vm.network_devices(machine, is_cut=bool(existing and existing.is_link_cut())),
            **proxmox_vm.arguments(self._node, machine, seed=iso.id),
            # Once the VM exists, agentvm manages its power, tags and disk size, so Pulumi must ignore them.
            opts=self._options(
                opts, ignore_changes=self._ignored_inputs(machine, "clone", "disks", "poolId", "started", "tags")
            ),
        )
        self._clones.add(resource)
        return self._declare_instance_step(machine.name, machine, resource, id_key(machine), opts)

    @_planning
    def note_start(self, machine: Machine, start: Resource) -> None:
        """The first VM to start clones the witness, so the next clone waits. A new VM is sure to be started."""
        if self._lacks_witness:
            self._clones.add(start)
            self._lacks_witness = bool(self._node.own_vm(machine.id))

    def ipset(self, name: str, vm: VmRef, ipset: str, entries: Output[Ranges], opts: ResourceOptions) -> Resource:
        return self._firewall.ipset(name, vm, ipset, entries, opts)

    def rules(self, name: str, vm: VmRef, rules: Output[Sequence[Rule]], opts: ResourceOptions) -> Sequence[Resource]:
        options = self._firewall.options(name, vm, opts)
        return [options, self._firewall.rules(name, vm, rules, opts.merge(ResourceOptions(depends_on=[options])))]

    @_planning
    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource:
        """Use our own step, since the Proxmox plugin's Bridge always needs Sys.Modify and reloads the network."""
        exists = self._host.bridges.has_own(bridge)  # This raises in the preview if the bridge is somebody else's.
        step = self._step(OwnBridge, name, opts, bridge=bridge, vlans=sorted(vlans))
        if exists:
            # Older releases made this bridge with the Proxmox plugin. Reading it with `get` under the same name
            # makes Pulumi stop managing it. If it were left out instead, Pulumi would delete the bridge.
            reading = opts.merge(ResourceOptions(provider=self._provider, depends_on=[step]))
            proxmox.network.linux.Bridge.get(name, f"{self._spec.node}:{bridge}", reading)
        return step

    def _stock_source(self, recipe: Recipe) -> dict[str, Any]:
        assert recipe.stock, "Proxmox builds no base image"
        algorithm, _, digest = recipe.stock.checksum.partition(":")
        # Proxmox infers the format from the extension, and refuses Ubuntu's .img although that is qcow2.
        extension = "raw" if recipe.stock.url.endswith(".raw") else "qcow2"
        file_name = f"{self._node.tag}-stock-{digest[:12]}.{extension}"
        return {"url": recipe.stock.url, "file_name": file_name, "checksum": digest, "checksum_algorithm": algorithm}

    def _require_privileges(self) -> None:
        """Check for privileges that a new API token lacks. `doctor` does too, but plain `pulumi` never runs that."""
        if not self._host.datacenter.is_on():
            _raise_or_warn(self._host.datacenter.setup_api)
        if self._stack.network.isolated:
            bridge = self._stack.network.inner_bridge
            _raise_or_warn(lambda: privileges.require_bridge(self._host.api, bridge))
            if not self._host.bridges.is_ready(bridge, []):
                _raise_or_warn(lambda: self._host.bridges.setup_api(bridge))

    def _has_seed_on_old_storage(self, machine: Machine) -> bool:
        """Return whether the VM's cloud-init ISO is outside `host.files`, where a restricted token cannot delete it."""
        vm = self._node.own_vm(machine.id) if self._pool else None
        storage, is_volume, _ = str(vm.config().get(hardware.SEED) if vm else "").partition(":")
        return bool(is_volume) and storage != self._spec.files

    def _declare_instance_step(
        self, name: str, machine: Machine, resource: proxmox.VmLegacy, key: str, opts: ResourceOptions, **more: object
    ) -> VmRef:
        disk = machine.model_dump()["disk"]
        step = self._step(VmInstance, name, opts, vm=resource.id, key=key, disk=disk, purges=False, **more)
        return VmRef(resource, str(machine.id), step.id)

    def _tags(self, *own: str) -> list[str]:
        return sorted([self._node.tag, tags.UNUSED, *own])

    def _ignored_inputs(self, machine: Machine, *inputs: str) -> list[str]:
        """List the inputs for Pulumi to ignore. If the VM is gone, list none: the new VM would reuse `started`."""
        return [*inputs, *proxmox_vm.IGNORED_AFTER_CREATION] if self._node.own_vm(machine.id) else []

    def _options(self, opts: ResourceOptions, **more: Any) -> ResourceOptions:
        # Delete before replacing: a replacement has the same VMID or name as the old resource, so both cannot exist.
        return opts.merge(ResourceOptions(provider=self._provider, delete_before_replace=True, **more))


def _raise_or_warn(check: Callable[[], object]) -> None:
    """Run a check. Its error stops an `up`, but is only a warning in a preview, which changes nothing."""
    try:
        check()
    except InputError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        pulumi.warn(str(error))
