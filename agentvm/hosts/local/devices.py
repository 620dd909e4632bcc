"""Detection of differences between a running QEMU's devices and those that agentvm's command line gives it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agentvm.errors import UnreachableError
from agentvm.hosts.local import monitor, qemu

# These options affect only size and speed, so a running QEMU may differ in them until its next restart.
_IGNORED_OPTIONS = ("-smp ", "-m ", "-accel ", "-cpu ", "-append ", "-loadvm ", f"-object {qemu.SHARED_MEMORY},")
# A guest that an older agentvm started lacks these options. That alone is no reason to restart the guest.
_MAY_BE_MISSING = (f"-device {qemu.SCREEN}",)


def faults(pid: int, directory: Path, command: Sequence[str]) -> list[str]:
    """List the differences between a running QEMU and the command that it should have been started with."""
    import psutil  # psutil is slow to load, and most commands do not need it.

    try:
        running = psutil.Process(pid).cmdline()
    except psutil.Error:
        return []  # QEMU has just exited.
    wanted, found = _parse_options(command), _parse_options(running)
    differences = [f"QEMU runs with an unexpected `{option}`" for option in found - wanted]
    differences += [f"QEMU runs without `{option}`" for option in wanted - found if option not in _MAY_BE_MISSING]
    return differences or _hotplugged_devices(directory, found)


def _hotplugged_devices(directory: Path, options: Counter[str]) -> list[str]:
    """Report the devices that were added through QEMU's monitor, and so are not on its command line."""
    wanted = Counter(option.split()[1].split(",")[0] for option in options.elements() if option.startswith("-device "))
    try:
        named = monitor.execute(directory, "qom-list", {"path": "/machine/peripheral"})
        unnamed = monitor.execute(directory, "qom-list", {"path": "/machine/peripheral-anon"})
    except UnreachableError as error:
        return [f"QEMU's devices cannot be listed: {error.cause}"]
    found = Counter(each["type"][len("child<") : -1] for each in named + unnamed if each["type"].startswith("child<"))
    return [f"QEMU has an unexpected device `{device}`" for device in found - wanted]


def _parse_options(command: Sequence[str]) -> Counter[str]:
    """Count the options on QEMU's command line, each joined to its value, as in `-device virtio-rng-pci`."""
    options: list[list[str]] = []
    for word in command[command.index(qemu.PROGRAM) + 1 :] if qemu.PROGRAM in command else ():
        if word.startswith("-") or not options:
            options.append([])
        options[-1].append(word)
    return Counter(option for option in map(" ".join, options) if not option.startswith(_IGNORED_OPTIONS))
