"""Whether the node has room for the stack: ids, storage, cores and memory."""

from collections.abc import Iterator

from agentvm.finding import Finding
from agentvm.hosts.proxmox.api import ApiError
from agentvm.hosts.proxmox.doctor.case import Case
from agentvm.hosts.proxmox.hardware import cpu_flags
from agentvm.hosts.proxmox.node import declared_ids
from agentvm.hosts.proxmox.privileges import ADD_STORAGE, STORAGE
from agentvm.hosts.proxmox.storages import content_of, reverts_only_to_newest, snapshots_by_qcow2, snapshots_natively
from agentvm.hosts.proxmox.survey import Entry, label
from agentvm.hosts.vm import DisplacedError
from agentvm.spec import builder_machine, gateway_machine, lasting_machines

_MIB = 1024**2
_STOCK_IMAGE = 1024 * _MIB  # Enough for a cloud image, as it is downloaded.


def ids(case: Case) -> Iterator[Finding]:
    cluster, declared = case.cluster, declared_ids(case.stack)
    taken = [vmid for vmid in declared if not cluster.is_free(vmid) and not case.node.own(vmid)]
    for vmid in taken:
        guest, claim = cluster.guests.get(vmid, {}), f"{vmid} ({declared[vmid]})"
        if guest.get("lock") in ("create", "clone") and not guest.get("tags"):
            # It gets its tags only at the end, and may be what an interrupted `up` asked for.
            yield Finding("ids", "warning", f"{claim} is being made right now", "let that task end")
        elif displaced := _displacement(case, vmid):
            yield Finding("ids", "problem", f"{declared[vmid]}: {displaced.cause}", displaced.fix)
        else:
            holder = label(guest) if guest else "a guest that the token cannot see"
            detail = f"{claim} is taken by {holder}, which this stack did not make"
            yield Finding("ids", "problem", detail, "choose a free id; agentvm never adopts a VM")
    if not taken:
        yield Finding("ids", "ok", f"free, or this stack's own: {', '.join(map(str, declared))}")


def _displacement(case: Case, vmid: int) -> DisplacedError | None:
    try:
        case.node.find(vmid)
    except DisplacedError as error:
        return error
    return None


def storage(case: Case) -> Iterator[Finding]:
    storages = case.cluster.storages
    for key, name, kinds in (("disks", case.host.disks, ("images",)), ("files", case.host.files, ("iso", "import"))):
        fit = [other for other, entry in storages.items() if entry.get("active") and kinds[0] in content_of(entry)]
        another = f"set host.{key} to {' or '.join(sorted(fit)) or f'a storage that takes {kinds[0]}'}"
        if not (entry := storages.get(name)):
            fix = f"run `{ADD_STORAGE}` on the node" if (key, name) == ("files", STORAGE) else another
            yield Finding("storage", "problem", f"{case.host.node} has no storage {name}", fix)
        elif not entry.get("active"):
            yield Finding("storage", "problem", f"{name} is not active", f"enable or mount it, or {another}")
        elif lacking := [kind for kind in kinds if kind not in content_of(entry)]:
            # `pvesm set` replaces the list, so the line repeats what is there.
            allow = f"run `pvesm set {name} --content {','.join([*content_of(entry), *lacking])}` on the node"
            fix = allow if key == "disks" or "path" in entry else another
            yield Finding("storage", "problem", f"{name} does not take {' or '.join(lacking)} content", fix)
        else:
            yield Finding("storage", "ok", f"{name} takes {' and '.join(kinds)} content")


def snapshots(case: Case) -> Iterator[Finding]:
    name = case.host.disks
    if not (entry := _active(case, name)):
        return
    kind, fix = entry["type"], "set host.disks to a storage on LVM-thin, ZFS, Btrfs, Ceph or a directory"
    if reverts_only_to_newest(entry):
        yield Finding("snapshots", "ok", f"{name} ({kind}) has them; a rollback there deletes the later ones")
    elif snapshots_natively(entry) or snapshots_by_qcow2(entry):
        yield Finding("snapshots", "ok", f"{name} ({kind}) has them")
    elif kind in ("lvm", "iscsi", "iscsidirect"):
        yield Finding("snapshots", "problem", f"{name} ({kind}) cannot snapshot a disk", fix)
    else:
        yield Finding("snapshots", "warning", f"whether {name} ({kind}) can snapshot a disk is not known", fix)


def processor(case: Case) -> Iterator[Finding]:
    cpu = case.cluster.status["cpuinfo"]
    unsized = filter(None, [gateway_machine(case.stack), builder_machine(case.stack)])
    if cpu.get("hvm") in ("", 0, "0"):
        yield Finding("processor", "problem", "the node cannot run KVM", "turn VT-x or AMD-V on in its firmware")
    elif greedy := [name for name, guest in case.stack.guests.items() if guest.cores > cpu["cpus"]]:
        detail = f"Proxmox starts no VM with more than the node's {cpu['cpus']} cores"
        yield Finding("processor", "problem", detail, f"lower `cores` of {', '.join(greedy)}")
    elif large := next((machine for machine in unsized if machine.cores > cpu["cpus"]), None):
        detail = f"the {large.name} has {large.cores} cores, and the node only {cpu['cpus']}"
        yield Finding("processor", "problem", detail, "choose a larger node")
    elif not cpu_flags(version := case.cluster.api.get(f"{case.node.path}/version")["version"]):
        detail = f"Proxmox VE {version} cannot keep nested virtualisation from a guest"
        yield Finding("processor", "warning", detail, "upgrade the node to 9.0.17 or later, and restart the guests")
    else:
        yield Finding("processor", "ok", f"{cpu['cpus']} cores")


def memory(case: Case) -> Iterator[Finding]:
    node, guests = case.cluster.status["memory"], case.stack.guests
    running = sum(vm.get("maxmem", 0) for vm in case.cluster.ours.values() if vm.get("status") == "running")
    lasting = sum(machine.memory for machine in lasting_machines(case.stack))
    declared = max(lasting, builder_machine(case.stack).memory) * _MIB
    wanted, cache = max(declared - running, 0), _zfs_cache(case)
    # ZFS gives its cache back under pressure, but Linux counts it as used.
    free = node.get("available", node["total"] - node["used"]) + cache
    detail = f"the stack may take {_gib(wanted)} more, and {_gib(free)} are free"
    detail += f", counting {_gib(cache)} of ZFS cache" if cache else ""
    if greedy := [name for name, guest in guests.items() if guest.memory * _MIB > node["total"]]:
        detail = f"the node has only {_gib(node['total'])} in all"
        yield Finding("memory", "problem", detail, f"lower `memory` of {', '.join(greedy)}")
    elif wanted > free:
        yield Finding("memory", "warning", detail, "give the guests less `memory`, or stop other VMs")
    else:
        yield Finding("memory", "ok", detail)


def disk(case: Case) -> Iterator[Finding]:
    stack, ours = case.stack, case.cluster.ours
    # The baked image, and the template that is copied from it.
    images = len({stack.template.id, stack.template.builder_id} - ours.keys()) * stack.template.disk * _MIB
    growth = sum(max(vm.disk * _MIB - ours.get(vm.id or 0, {}).get("maxdisk", 0), 0) for vm in lasting_machines(stack))
    if entry := _active(case, case.host.disks):
        reserves = entry["type"] == "lvm" or (entry["type"].startswith("zfs") and not entry.get("sparse"))
        # Elsewhere a disk takes room only as it is written, and a fresh image is less than half full.
        yield _room(entry, wanted=images + growth, least=images + growth if reserves else images // 2)
    if not ours and (entry := _active(case, case.host.files)):
        yield _room(entry, wanted=_STOCK_IMAGE, least=_STOCK_IMAGE)


def _room(entry: Entry, *, wanted: int, least: int) -> Finding:
    free = entry.get("avail", 0)
    detail = f"the stack may take {_gib(wanted)} more of {entry['storage']}, and {_gib(free)} are free"
    if wanted <= free:
        return Finding("disk", "ok", detail)
    fix = "make room, choose another storage, or give the guests less `disk`"
    return Finding("disk", "warning" if least <= free else "problem", detail, fix)


def _active(case: Case, name: str) -> Entry | None:
    """None where `storage` has a problem to report."""
    entry = case.cluster.storages.get(name, {})
    return entry if entry.get("active") else None


def _zfs_cache(case: Case) -> int:
    """Only the node's graphs have it. Their newest sample is often still empty, and a new node has none."""
    try:
        samples = case.cluster.api.get(f"/nodes/{case.host.node}/rrddata", timeframe="hour")
    except ApiError:
        return 0
    return next((int(sample["arcsize"]) for sample in reversed(samples) if sample.get("arcsize") is not None), 0)


def _gib(size: float) -> str:
    return f"{size / 1024**3:.1f}".removesuffix(".0") + "GiB"
