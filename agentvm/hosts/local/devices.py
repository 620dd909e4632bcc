"""Whether a running QEMU gives its guest what our command line does, and nothing else."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from agentvm.errors import UnreachableError
from agentvm.hosts.local import monitor, qemu

# A change to these waits for a restart, and opens nothing meanwhile.
_SIZE_AND_SPEED = ("-smp ", "-m ", "-accel ", "-cpu ", "-append ", "-loadvm ", f"-object {qemu.SHARED_MEMORY},")
# A guest that an earlier release started lacks these until its next start, which is no reason to restart it.
_ADDED_SINCE = (f"-device {qemu.SCREEN}",)


def faults(pid: int, directory: Path, command: Sequence[str]) -> list[str]:
    try:
        running = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")[:-1]
    except OSError:
        return []  # It has just ended.
    wanted, found = _options(command), _options(running)
    differences = [f"QEMU runs with an unexpected `{option}`" for option in found - wanted]
    differences += [f"QEMU runs without `{option}`" for option in wanted - found if option not in _ADDED_SINCE]
    return differences or _plugged_in(directory, found)


def _plugged_in(directory: Path, options: Counter[str]) -> list[str]:
    """A device that came by the monitor is on no command line."""
    wanted = Counter(option.split()[1].split(",")[0] for option in options.elements() if option.startswith("-device "))
    try:
        entries = [
            entry
            for path in ("/machine/peripheral", "/machine/peripheral-anon")
            for entry in monitor.ask(directory / qemu.MONITOR, "qom-list", {"path": path})
        ]
    except UnreachableError as error:
        return [f"QEMU's devices cannot be listed: {error.cause}"]
    found = Counter(entry["type"][len("child<") : -1] for entry in entries if entry["type"].startswith("child<"))
    return [f"QEMU has an unexpected device `{device}`" for device in found - wanted]


def _options(command: Sequence[str]) -> Counter[str]:
    """Each with its value, as in `-m 512M`."""
    options: list[list[str]] = []
    for word in command[command.index(qemu.PROGRAM) + 1 :] if qemu.PROGRAM in command else ():
        if word.startswith("-") or not options:
            options.append([])
        options[-1].append(word)
    return Counter(option for option in map(" ".join, options) if not option.startswith(_SIZE_AND_SPEED))
