"""QEMU's command line."""

import os
import platform
import re
from pathlib import Path
from typing import Literal

from agentvm.errors import InputError
from agentvm.hosts.local import links
from agentvm.spec import LocalHostSpec, Machine, Mount

Acceleration = Literal["kvm", "emulation"]

PROGRAM = "qemu-system-x86_64"
DISK, SEED, KERNEL, INITRD = "disk.qcow2", "seed.iso", "vmlinuz", "initrd.img"
MONITOR, AGENT, CONSOLE = "qmp.sock", "agent.sock", "console.log"
DISK_NODE = "disk"
NEVER_RUN = "never-run"  # This file is in a VM's directory until its first start.
SHARED_MEMORY = "memory-backend-memfd"
# GRUB in Debian's cloud images boots only if the VM has a screen. The screen has a fixed PCI address, so that adding it
# does not move the other devices.
SCREEN = "VGA,addr=f"
# Turn off nested virtualisation, or root in a guest could attack the code for it in the workstation's kernel.
NO_NESTING = "vmx=off,svm=off"

_FAST_BOOT_ARGUMENTS = ["quiet", "cryptomgr.notests"]
# Under emulation the kernel occasionally panics early in its boot. panic=-1 makes it reboot and try again.
_KERNEL_ARGUMENTS = ["root=/dev/vda", "rw", "console=ttyS0", "net.ifnames=0", "panic=-1"]
# QEMU runs as the namespace's root. Dropping its capabilities keeps a guest that takes over QEMU from editing the
# firewall.
_WITHOUT_CAPABILITIES = ["setpriv", "--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"]


def kvm_obstacle() -> str | None:
    if platform.machine() != "x86_64":
        return "this is not an x86-64 machine"
    # Check the processor too: /dev/kvm may open although no guest can run, and QEMU would then just pause.
    if not re.search(r"^flags.*\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
        return "the processor offers no virtualisation"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "you may not open /dev/kvm"
    return None


def acceleration(spec: LocalHostSpec) -> Acceleration:
    obstacle = kvm_obstacle()
    if obstacle and spec.acceleration == "kvm":
        raise InputError(f"host.acceleration: KVM cannot be used, as {obstacle}", "run `agentvm doctor`")
    return "emulation" if obstacle or spec.acceleration == "emulation" else "kvm"


def share_socket(mount: Mount) -> str:
    return f"share-{mount.tag}.sock"


def command(machine: Machine, acceleration: Acceleration, *, own_kernel: bool, tuned: bool = True) -> list[str]:
    """Return QEMU's command line, to be run in the VM's directory. The guest sees no host files but its `mounts`."""
    emulated = acceleration == "emulation"
    options = [
        ("-name", machine.name),
        ("-machine", "q35,usb=off,sata=off,smbus=off"),
        ("-accel", "tcg,thread=multi" if emulated else "kvm"),
        # Claude Code crashes on QEMU's default CPU model. The Nehalem model is faster to emulate than `max`.
        ("-cpu", "Nehalem" if emulated else f"host,{NO_NESTING}"),
        ("-smp", str(machine.cores)),
        ("-m", f"{machine.memory}M"),
        ("-display", "none"),
        ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"),
        ("-qmp", f"unix:{MONITOR},server=on,wait=off"),
        ("-serial", f"file:{CONSOLE}"),
        ("-drive", f"if=none,id={DISK_NODE},file={DISK},format=qcow2,discard=unmap"),
        ("-device", f"virtio-blk-pci,drive={DISK_NODE}"),
        ("-drive", f"if=none,id=seed,file={SEED},format=raw,readonly=on"),
        ("-device", "virtio-blk-pci,drive=seed"),
        ("-device", "virtio-rng-pci"),
        # This device tells the guest's kernel when saved memory is loaded, so that it reseeds its random numbers.
        ("-device", "vmgenid,guid=auto"),
        ("-device", "virtio-serial-pci"),
        ("-chardev", f"socket,id=agent,path={AGENT},server=on,wait=off"),
        ("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
    ]
    for index, (tap, mac) in enumerate(links.nics(machine).items()):
        # Eight NICs share each PCI slot, or the gateway's NICs would not all fit on the bus.
        pci_address = f"addr={0x10 + index // 8:x}.{index % 8},multifunction=on"
        options.append(("-netdev", f"tap,id=net{index},ifname={tap},script=no,downscript=no"))
        options.append(("-device", f"virtio-net-pci,netdev=net{index},mac={mac},romfile=,{pci_address}"))
    if machine.mounts:  # virtiofsd needs to read and write the guest's memory.
        options.append(("-object", f"{SHARED_MEMORY},id=ram,size={machine.memory}M,share=on"))
        options.append(("-numa", "node,memdev=ram"))
    for mount in machine.mounts or ():
        options.append(("-chardev", f"socket,id=share-{mount.tag},path={share_socket(mount)}"))
        options.append(("-device", f"vhost-user-fs-pci,chardev=share-{mount.tag},tag={mount.tag}"))
    if own_kernel:
        # An emulated processor has no speculative execution, so the kernel's Spectre mitigations can be turned off.
        tuning = [*_FAST_BOOT_ARGUMENTS, "mitigations=off"] if emulated else _FAST_BOOT_ARGUMENTS
        arguments = _KERNEL_ARGUMENTS + tuning if tuned else _KERNEL_ARGUMENTS
        options += [("-kernel", KERNEL), ("-initrd", INITRD), ("-append", " ".join(arguments))]
    else:
        options.append(("-device", SCREEN))
    words = [word for option in options for word in option]
    return [*_WITHOUT_CAPABILITIES, PROGRAM, "-nodefaults", "-no-user-config", *words]
