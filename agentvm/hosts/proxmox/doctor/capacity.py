"""Checks that the node has room for the stack: VMIDs, storage, cores and memory."""

from collections.abc import Iterator

from agentvm.finding import Finding
from agentvm.hosts.proxmox import removal, templates
from agentvm.hosts.proxmox.access.privileges import ADD_STORAGE, STORAGE
from agentvm.hosts.proxmox.api import ApiError, Entry
from agentvm.hosts.proxmox.doctor.context import Context
from agentvm.hosts.proxmox.hardware import cpu_flags
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.hosts.proxmox.storages import can_snapshot, content_of, reverts_only_to_newest
from agentvm.hosts.proxmox.survey import guest_label
from agentvm.hosts.vm import DisplacedError
from agentvm.spec import builder_machine, gateway_machine, lasting_machines

_MIB = 1024**2
_CLOUD_IMAGE_BYTES = 1024 * _MIB  # This is enough for a downloaded cloud image.


def check_ids(context: Context) -> Iterator[Finding]:
    cluster, declared = context.cluster, declared_ids(context.stack)
    taken = [vmid for vmid in declared if not cluster.is_free(vmid) and not context.node.own_vm(vmid)]
    for vmid in taken:
        guest, claim = cluster.guests.get(vmid, {}), f"{vmid} ({declared[vmid]})"
        if guest.get("lock") in ("create", "clone") and not guest.get("tags"):
            # A VM is tagged only when it is complete, so this may be one that an interrupted `up` started.
            yield Finding("ids", "warning", f"{claim} is being made right now", "wait for that task to end")
        elif displaced := _displaced_error(context, vmid):
            yield Finding("ids", "problem", f"{declared[vmid]}: {displaced.cause}", displaced.fix)
        else:
            holder = guest_label(guest) if guest else "a guest that the token cannot see"
            detail = f"{claim} is taken by {holder}, which this stack did not make"
            yield Finding("ids", "problem", detail, "choose a free id; agentvm never adopts a VM")
    if not taken:
        yield Finding("ids", "ok", f"free, or this stack's own: {', '.join(map(str, declared))}")


def _displaced_error(context: Context, vmid: int) -> DisplacedError | None:
    try:
        context.node.find(vmid)
    except DisplacedError as error:
        return error
    return None


def check_storage(context: Context) -> Iterator[Finding]:
    storages, host = context.cluster.storages, context.host
    for key, name, kinds in (("disks", host.disks, ("images",)), ("files", host.files, ("iso", "import"))):
        suitable = [other for other, entry in storages.items() if entry.get("active") and kinds[0] in content_of(entry)]
        another = f"set host.{key} to {' or '.join(sorted(suitable)) or f'a storage that takes {kinds[0]}'}"
        if not (entry := storages.get(name)):
            fix = f"run `{ADD_STORAGE}` on the node" if (key, name) == ("files", STORAGE) else another
            yield Finding("storage", "problem", f"{context.host.node} has no storage {name}", fix)
        elif not entry.get("active"):
            yield Finding("storage", "problem", f"{name} is not active", f"enable or mount it, or {another}")
        elif lacking := [kind for kind in kinds if kind not in content_of(entry)]:
            # `pvesm set` replaces the whole list, so the command repeats the existing content types.
            allow = f"run `pvesm set {name} --content {','.join([*content_of(entry), *lacking])}` on the node"
            fix = allow if key == "disks" or "path" in entry else another
            yield Finding("storage", "problem", f"{name} does not take {' or '.join(lacking)} content", fix)
        else:
            yield Finding("storage", "ok", f"{name} takes {' and '.join(kinds)} content")


def check_snapshots(context: Context) -> Iterator[Finding]:
    name = context.host.disks
    if not (entry := _active_storage(context, name)):
        return
    kind, fix = entry["type"], "set host.disks to a storage on LVM-thin, ZFS, Btrfs, Ceph or a directory"
    if reverts_only_to_newest(entry):
        yield Finding("snapshots", "ok", f"{name} ({kind}) has them; a rollback there deletes the later ones")
    elif can_snapshot(entry):
        yield Finding("snapshots", "ok", f"{name} ({kind}) has them")
    elif kind in ("lvm", "iscsi", "iscsidirect"):
        yield Finding("snapshots", "problem", f"{name} ({kind}) cannot snapshot a disk", fix)
    else:
        yield Finding("snapshots", "warning", f"whether {name} ({kind}) can snapshot a disk is not known", fix)


def check_processor(context: Context) -> Iterator[Finding]:
    cpu = context.cluster.status["cpuinfo"]
    fixed_size = filter(None, [gateway_machine(context.stack), builder_machine(context.stack)])
    if cpu.get("hvm") in ("", 0, "0"):
        yield Finding("processor", "problem", "the node cannot run KVM", "turn VT-x or AMD-V on in its firmware")
    elif too_large := [name for name, guest in context.stack.guests.items() if guest.cores > cpu["cpus"]]:
        detail = f"Proxmox starts no VM with more than the node's {cpu['cpus']} cores"
        yield Finding("processor", "problem", detail, f"lower `cores` of {', '.join(too_large)}")
    elif large := next((machine for machine in fixed_size if machine.cores > cpu["cpus"]), None):
        detail = f"the {large.name} has {large.cores} cores, and the node only {cpu['cpus']}"
        yield Finding("processor", "problem", detail, "choose a larger node")
    elif not cpu_flags(version := context.api.get(f"{context.node.path}/version")["version"]):
        detail = f"Proxmox VE {version} cannot keep nested virtualisation from a guest"
        yield Finding("processor", "warning", detail, "upgrade the node to 9.0.17 or later, and restart the guests")
    else:
        yield Finding("processor", "ok", f"{cpu['cpus']} cores")


def check_memory(context: Context) -> Iterator[Finding]:
    node, guests = context.cluster.status["memory"], context.stack.guests
    running = sum(vm.get("maxmem", 0) for vm in context.cluster.own_guests.values() if vm.get("status") == "running")
    lasting = sum(machine.memory for machine in lasting_machines(context.stack))
    declared = max(lasting, builder_machine(context.stack).memory) * _MIB
    wanted, cache = max(declared - running, 0), _zfs_cache_bytes(context)
    # Count ZFS's cache as free: Linux reports it as used, but ZFS releases it when memory runs short.
    free = node.get("available", node["total"] - node["used"]) + cache
    detail = f"the stack may take {_format_gib(wanted)} more, and {_format_gib(free)} are free"
    detail += f", counting {_format_gib(cache)} of ZFS cache" if cache else ""
    if too_large := [name for name, guest in guests.items() if guest.memory * _MIB > node["total"]]:
        detail = f"the node has only {_format_gib(node['total'])} in all"
        yield Finding("memory", "problem", detail, f"lower `memory` of {', '.join(too_large)}")
    elif wanted > free:
        yield Finding("memory", "warning", detail, "give the guests less `memory`, or stop other VMs")
    else:
        yield Finding("memory", "ok", detail)


def check_disk(context: Context) -> Iterator[Finding]:
    stack, ours = context.stack, context.cluster.own_guests
    # Two images may still have to be made: the baked one, and the template that is copied from it.
    at_template_ids = map(context.node.vm, ours.keys() & {stack.template.id, *templates.spare_ids(context.node)})
    exist = [stack.template.builder_id in ours, not all(map(templates.is_retired, at_template_ids))]
    images = exist.count(False) * stack.template.disk * _MIB
    growth = sum(max(vm.disk * _MIB - ours.get(vm.id or 0, {}).get("maxdisk", 0), 0) for vm in lasting_machines(stack))
    if entry := _active_storage(context, context.host.disks):
        reserves = entry["type"] == "lvm" or (entry["type"].startswith("zfs") and not entry.get("sparse"))
        # On thin storage a disk takes space only as it is written, and a fresh image is less than half full.
        yield _free_space_finding(entry, wanted=images + growth, least=images + growth if reserves else images // 2)
    if not ours and (entry := _active_storage(context, context.host.files)):
        yield _free_space_finding(entry, wanted=_CLOUD_IMAGE_BYTES, least=_CLOUD_IMAGE_BYTES)


def check_old_templates(context: Context) -> Iterator[Finding]:
    for vm in filter(templates.is_retired, templates.find_all(context.node)):
        old = f"VM {vm.id}, an old template, takes up to {_format_gib(vm.disk_size() * _MIB)}"
        if clone := removal.find_linked_clone(vm):
            yield Finding("disk", "ok", f"{old} until its linked clones, such as VM {clone}, are rebuilt or deleted")
        else:
            yield Finding("disk", "warning", f"{old}, and no clone is seen to need it", "run `agentvm up`")


def _free_space_finding(entry: Entry, *, wanted: int, least: int) -> Finding:
    free = entry.get("avail", 0)
    detail = f"the stack may take {_format_gib(wanted)} more of {entry['storage']}, and {_format_gib(free)} are free"
    if wanted <= free:
        return Finding("disk", "ok", detail)
    fix = "make room, choose another storage, or give the guests less `disk`"
    return Finding("disk", "warning" if least <= free else "problem", detail, fix)


def _active_storage(context: Context, name: str) -> Entry | None:
    """Return the storage, or None if it is missing or inactive, which `check_storage` reports."""
    entry = context.cluster.storages.get(name, {})
    return entry if entry.get("active") else None


def _zfs_cache_bytes(context: Context) -> int:
    """Return the size of ZFS's cache, from the newest sample in the node's usage graphs that has one, or else 0."""
    try:
        samples = context.api.get(f"/nodes/{context.host.node}/rrddata", timeframe="hour")
    except ApiError:
        return 0
    return next((int(sample["arcsize"]) for sample in reversed(samples) if sample.get("arcsize") is not None), 0)


def _format_gib(size: float) -> str:
    return f"{size / 1024**3:.1f}".removesuffix(".0") + "GiB"
