"""Which storages a new stack uses. The API does not say which is the fast one, so the others are shown too."""

from collections.abc import Callable

from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox.choose_network import HIDDEN
from agentvm.hosts.proxmox.privileges import STORAGE
from agentvm.hosts.proxmox.questions import Answers, Question
from agentvm.hosts.proxmox.storages import content_of, snapshots_by_qcow2, snapshots_natively
from agentvm.hosts.proxmox.survey import Entry, Survey

_GIB = 1024**3
_GUEST_DISK = 32 * _GIB  # As in stack.yaml.j2.
_INSTALLERS = ("local-lvm", "local-zfs", "local-btrfs")


def disks(cluster: Survey, answers: Answers) -> tuple[str, list[str]]:
    """The storage for the guests' disks, and the lines that explain the choice."""

    def merit(entry: Entry) -> tuple[int, ...]:
        # Size comes last, because the largest storage is usually the slowest one, or the one for backups.
        return (
            _snapshots(entry),
            entry.get("avail", 0) >= _GUEST_DISK,
            entry["storage"] in _INSTALLERS,
            "backup" not in entry["storage"].lower() and "backup" not in content_of(entry),
            snapshots_natively(entry),
            not entry.get("shared"),
            entry.get("avail", 0),
        )

    choices = _ranked(cluster, "images", merit)
    best = next(iter(choices))
    question = Question(
        "--disks",
        "Storage for the guests' disks",
        "Several storages take disks, and the fastest is the best",
        choices=choices,
        default=best,
        check=lambda name: _check(cluster, name, "images", choices),
    )
    chosen = answers.settle(question, best if len(choices) == 1 else None)
    notes = _shown("Disks", "--disks", chosen, choices)
    if not _snapshots(cluster.storages[chosen]):
        notes.append(f"Before `up`: {chosen} is not known to take snapshots, which every guest needs.")
    return chosen, notes


def files(cluster: Survey, answers: Answers) -> tuple[str, list[str]]:
    """The storage for the cloud image and the seed ISOs, and the lines that explain the choice."""

    def merit(entry: Entry) -> tuple[int, ...]:
        # The token is granted its own storage, or an older one `local`. A missing content type is one line to add.
        name = entry["storage"]
        return name == STORAGE, name == "local", "import" in content_of(entry), not entry.get("shared")

    choices = _ranked(cluster, "iso", merit)
    question = Question("--files", "", "", check=lambda name: _check(cluster, name, "iso", choices))
    chosen = answers.settle(question, next(iter(choices)))
    return chosen, _shown("Files", "--files", chosen, choices)


def _ranked(cluster: Survey, content: str, merit: Callable[[Entry], tuple[int, ...]]) -> dict[str, str]:
    """The active storages that take this content, the best first, each with its description."""
    taking = [entry for _, entry in sorted(cluster.storages.items()) if content in content_of(entry)]
    if active := [entry for entry in taking if entry.get("active")]:
        return {entry["storage"]: _describe(entry, content) for entry in sorted(active, key=merit, reverse=True)}
    cause = f"no active storage of {cluster.node} is seen to take `{content}` content"
    if taking:
        names = " or ".join(entry["storage"] for entry in taking)
        raise FailedError(cause, f"enable {names} for this node under Datacenter > Storage, and see that it is mounted")
    raise FailedError(cause, f"allow that content on one, under Datacenter > Storage. Also, {HIDDEN}")


def _check(cluster: Survey, name: str, content: str, choices: dict[str, str]) -> None:
    if name in choices:
        return
    if not (entry := cluster.storages.get(name)):
        cause = f"{cluster.node} has no storage {name} that the token sees"
    elif content not in content_of(entry):
        cause = f"{name} does not take `{content}` content"
    else:
        cause = f"{name} is not {'active' if entry.get('enabled', 1) else 'enabled'} on {cluster.node}"
    raise InputError(cause, f"name one of: {', '.join(choices)}")


def _describe(entry: Entry, content: str) -> str:
    facts = [entry["type"], f"{entry.get('avail', 0) // _GIB}GiB free"]
    facts += ["shared"] if entry.get("shared") else []
    if content == "images":
        facts += ["holds backups"] if "backup" in content_of(entry) else []
        facts += [] if _snapshots(entry) else ["no snapshots known"]
    return ", ".join(facts)


def _shown(title: str, flag: str, chosen: str, choices: dict[str, str]) -> list[str]:
    others = [f"    {name}: {detail}" for name, detail in choices.items() if name != chosen]
    return [f"{title}: {chosen} ({choices[chosen]}).", *([f"  {flag} takes another:", *others] if others else [])]


def _snapshots(entry: Entry) -> bool:
    return snapshots_natively(entry) or snapshots_by_qcow2(entry)
