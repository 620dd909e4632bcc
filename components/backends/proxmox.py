"""pulumi-proxmoxve's resources, arranged so that only a new identity ever replaces a guest."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import pulumi
import pulumi_proxmoxve as proxmox
from pulumi import Output, Resource, ResourceOptions

from agentvm import steps
from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import InputError
from agentvm.guest.deployment import Deployment
from agentvm.hosts.proxmox import ProxmoxHost, firewall, hardware, link, pool, preflight, privileges, tags
from agentvm.hosts.proxmox.node import id_key
from agentvm.policy import OPTIONS, Ranges, Rule, spell
from agentvm.spec import Machine, Recipe, builder_machine

from ..step import StepResource, Steps
from . import proxmox_vm
from .protocol import Template, Vm

DOWNLOAD_TIMEOUT = 3600

T = TypeVar("T")


class ProxmoxBackend:
    def __init__(self, deployment: Deployment, step: Steps, token: Output[str] | None) -> None:
        assert isinstance(deployment.host, ProxmoxHost)
        self._host = deployment.host
        self._node = deployment.host.node
        self._spec = self._node.spec
        self._stack = deployment.stack
        self._step = step
        self._token = token
        self._clones = proxmox_vm.CloneQueue()

    def foundation(self, opts: ResourceOptions) -> Sequence[Resource]:
        preflight.check(self._node, self._stack)
        if not pulumi.runtime.is_dry_run():
            preflight.await_backups(self._node, self._stack)
        if wakes := self._host.datacenter.review():
            pulumi.warn(f"the datacenter firewall is off; {wakes}")
        self._require_rights()
        self._pool = pool.usable(self._host.api)
        self._provider = proxmox.Provider(
            "proxmox",
            endpoint=self._spec.endpoint,
            insecure=False,  # Said outright, so that PROXMOX_VE_INSECURE cannot say otherwise.
            # The plugin reads the variable itself, which keeps that token out of the state.
            api_token=None if os.environ.get(TOKEN_VARIABLE) else self._token,
        )
        members = [self._step(steps.PoolMembers, "pool", opts)] if self._pool else []
        return [self._step(steps.DatacenterFirewall, "datacenter", opts), *members]

    def stock_image(self, name: str, recipe: Recipe, opts: ResourceOptions) -> Output[str]:
        assert recipe.stock, "Proxmox builds no base image"
        algorithm, _, digest = recipe.stock.checksum.partition(":")
        # `import` takes the extension for the format, and refuses Ubuntu's .img, which is qcow2.
        extension = "raw" if recipe.stock.url.endswith(".raw") else "qcow2"
        # After an `update` that failed, the node has the newer file, and the older may have been withdrawn.
        unused = ["url", "fileName", "checksum", "checksumAlgorithm"] if self._host.images.find(recipe) else []
        return proxmox.download.File(
            name,
            node_name=self._spec.node,
            datastore_id=self._spec.files,
            content_type="import",
            url=recipe.stock.url,
            file_name=f"{self._node.tag}-stock-{digest[:12]}.{extension}",
            checksum=digest,
            checksum_algorithm=algorithm,
            overwrite=False,
            overwrite_unmanaged=True,  # The name is this stack's alone.
            upload_timeout=DOWNLOAD_TIMEOUT,
            opts=self._options(opts, ignore_changes=unused),
        ).id

    def template(self, name: str, recipe: Recipe, image: Output[str], opts: ResourceOptions) -> Template:
        """Imported from the image, not cloned: a clone would bring the builder's rules along. It has no NIC."""
        machine = builder_machine(self._stack).model_copy(update={"id": self._stack.template.id})
        disk: dict[str, Any] = {"import_from": image, "file_format": self._node.disk_format()}
        assert machine.id
        recipe_tag, made = tags.recipe_tag(recipe.digest), self._node.own(machine.id)
        # Its step tags it. A new `import_from` would do nothing, so the recipe's tag in the note makes a new template.
        arguments = proxmox_vm.arguments(self._node, machine, seed=proxmox_vm.NO_SEED, **disk)
        arguments["description"] = self._node.birth_note(machine.id, self._tags(tags.TEMPLATE, recipe_tag))
        is_current = made and recipe_tag in made.tags()
        ignored = self._ignored(machine, "disks", "poolId", "tags") if is_current else []
        resource = proxmox.VmLegacy(
            name,
            node_name=self._spec.node,
            vm_id=machine.id,
            pool_id=self._pool,
            name="agentvm-template",
            template=True,
            **arguments,
            opts=self._options(opts, replace_on_changes=["description"], ignore_changes=ignored),
        )
        vm = self._incarnate(name, machine, resource, "template.id", opts)
        return Template(str(machine.id), [resource, self._firewall_options(name, vm, opts)], recipe.digest)

    def vm(self, name: str, machine: Machine, template: Template, seed: StepResource, opts: ResourceOptions) -> Vm:
        iso = proxmox.FileLegacy(
            name,
            node_name=_replaced_with(seed, self._spec.node),
            datastore_id=self._spec.files,
            content_type="iso",
            source_file=proxmox.FileLegacySourceFileArgs(path=seed.output("path"), checksum=seed.output("sha256")),
            # A snapshot remembers its ISO, and will not start without it.
            opts=self._options(
                opts, ignore_changes=["sourceFile", "datastoreId"], retain_on_delete=self._has_stranded_seed(machine)
            ),
        )
        assert machine.id
        made = self._node.own(machine.id)
        resource = proxmox.VmLegacy(
            name,
            node_name=self._spec.node,
            vm_id=_replaced_with(seed, machine.id),
            pool_id=self._pool,
            name=self._clones.in_turn(machine.name),
            tags=self._tags(tags.GATEWAY if machine.slots else tags.GUEST, tags.recipe_tag(template.recipe)),
            clone=proxmox.VmLegacyCloneArgs(vm_id=int(template.reference), full=True, datastore_id=self._spec.disks),
            network_devices=proxmox_vm.network_devices(machine, is_cut=bool(made and link.is_cut(made))),
            **proxmox_vm.arguments(self._node, machine, seed=iso.id),
            # After its birth, power, tags and the disk's size are our steps' business.
            opts=self._options(
                opts, ignore_changes=self._ignored(machine, "clone", "disks", "poolId", "started", "tags")
            ),
        )
        self._clones.add(resource)
        return self._incarnate(name, machine, resource, id_key(machine), opts)

    def ipset(self, name: str, vm: Vm, ipset: str, entries: Ranges, opts: ResourceOptions) -> Resource:
        # In the order that Proxmox stores them, or the plugin sees a change in every preview.
        cidrs = [proxmox.firewall.IpsetLegacyCidrArgs(name=entry) for entry in sorted(map(spell, entries))]
        cidrs = cidrs or [proxmox.firewall.IpsetLegacyCidrArgs(name=firewall.PLACEHOLDER, nomatch=True)]
        return proxmox.firewall.IpsetLegacy(
            name,
            node_name=self._spec.node,
            vm_id=vm.machine.id,
            name=ipset,
            comment=vm.incarnation.apply(lambda incarnation: firewall.stamped("agentvm", incarnation)),
            cidrs=_replaced_with(vm.resource, cidrs),
            opts=self._options(opts, deleted_with=vm.resource),
        )

    def rules(self, name: str, vm: Vm, rules: Sequence[Rule], opts: ResourceOptions) -> Sequence[Resource]:
        options = self._firewall_options(name, vm, opts)
        fields: list[dict[str, Any]] = [firewall.rule_fields(rule) | {"enabled": True} for rule in rules]
        # The plugin has no input that ties rules to a VM, so the first comment does.
        fields[0]["comment"] = vm.incarnation.apply(lambda incarnation: firewall.stamped(rules[0].comment, incarnation))
        resource = proxmox.firewall.RulesLegacy(
            name,
            node_name=self._spec.node,
            vm_id=vm.machine.id,  # Without it these would be the host's rules.
            rules=[proxmox.firewall.RulesLegacyRuleArgs(**rule) for rule in fields],
            # Never patched: an update in place carries fields over from whichever rule held the position.
            opts=self._options(opts, depends_on=[options], deleted_with=vm.resource, replace_on_changes=["rules"]),
        )
        return [options, resource]

    def vlan_bridge(self, name: str, bridge: str, vlans: Sequence[int], opts: ResourceOptions) -> Resource:
        """The plugin's resource would need Sys.Modify for as long as it lives, and reload the network as it goes."""
        exists = self._host.bridges.claim(bridge)  # So that the preview refuses somebody else's already.
        step = self._step(steps.OwnBridge, name, opts, bridge=bridge, vlans=sorted(vlans))
        if exists:
            # An earlier release's state has that resource. Reading it under the same name makes Pulumi let go of it,
            # where leaving it out would delete the bridge.
            reading = opts.merge(ResourceOptions(provider=self._provider, depends_on=[step]))
            proxmox.network.linux.Bridge.get(name, f"{self._spec.node}:{bridge}", reading)
        return step

    def _require_rights(self) -> None:
        """Plain `pulumi` runs no `doctor`, and these are the rights that the token's first lines do not grant."""
        if not self._host.datacenter.is_on():
            _require_for_up(self._host.datacenter.authority)
        if self._stack.network.isolated:
            bridge = self._stack.network.inner_bridge
            _require_for_up(lambda: privileges.require_bridge(self._host.api, bridge))
            if not self._host.bridges.is_ready(bridge, []):
                _require_for_up(lambda: self._host.bridges.authority(bridge))

    def _has_stranded_seed(self, machine: Machine) -> bool:
        """Whether its seed is on an earlier host.files, from which a narrowed token cannot delete it."""
        vm = self._node.own(machine.id) if self._pool else None
        storage, is_volume, _ = str(vm.config().get(hardware.SEED) if vm else "").partition(":")
        return bool(is_volume) and storage != self._spec.files

    def _incarnate(
        self, name: str, machine: Machine, resource: proxmox.VmLegacy, key: str, opts: ResourceOptions
    ) -> Vm:
        disk = machine.model_dump()["disk"]
        step = self._step(steps.Incarnation, name, opts, vm=resource.id, key=key, disk=disk, purges=False)
        return Vm(machine, resource, step.id)

    def _firewall_options(self, name: str, vm: Vm, opts: ResourceOptions) -> Resource:
        return proxmox.firewall.OptionsLegacy(
            name,
            node_name=self._spec.node,
            vm_id=vm.incarnation.apply(lambda _: vm.machine.id),
            enabled=bool(OPTIONS["enable"]),
            input_policy=str(OPTIONS["policy_in"]),
            output_policy=str(OPTIONS["policy_out"]),
            dhcp=bool(OPTIONS["dhcp"]),
            ndp=bool(OPTIONS["ndp"]),
            radv=bool(OPTIONS["radv"]),
            macfilter=bool(OPTIONS["macfilter"]),
            ipfilter=bool(OPTIONS["ipfilter"]),
            opts=self._options(opts, deleted_with=vm.resource),
        )

    def _tags(self, *own: str) -> list[str]:
        return sorted([self._node.tag, tags.UNUSED, *own])

    def _ignored(self, machine: Machine, *inputs: str) -> list[str]:
        """Nothing while there is no VM: a replacement that resumes would be born with the old VM's `started`."""
        return [*inputs, *proxmox_vm.LEFT_ALONE] if self._node.own(machine.id) else []

    def _options(self, opts: ResourceOptions, **more: Any) -> ResourceOptions:
        # Ids and names are fixed, so an old resource and its replacement could not both exist.
        return opts.merge(ResourceOptions(provider=self._provider, delete_before_replace=True, **more))


def _require_for_up(check: Callable[[], object]) -> None:
    """Refuse before anything is made. A preview changes nothing, so it only says what `up` will need."""
    try:
        check()
    except InputError as error:
        if not pulumi.runtime.is_dry_run():
            raise
        pulumi.warn(str(error))


def _replaced_with(resource: Resource, value: T) -> Output[T]:
    """For an input that forces replacement. Pulumi then removes its owner before it replaces `resource`."""
    return resource.urn.apply(lambda _: value)
