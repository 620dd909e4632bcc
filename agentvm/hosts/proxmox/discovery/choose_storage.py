"""Choosing a new stack's storages. The API does not say which is fastest, so the alternatives are shown too."""

from collections.abc import Callable

from agentvm.errors import FailedError, InputError
from agentvm.hosts.proxmox.access.privileges import STORAGE
from agentvm.hosts.proxmox.api import Entry
from agentvm.hosts.proxmox.discovery.choose_network import HIDDEN_FIX
from agentvm.hosts.proxmox.discovery.questions import Answers, Question
from agentvm.hosts.proxmox.storages import can_snapshot, content_of, has_native_snapshots
from agentvm.hosts.proxmox.survey import Survey

_GIB = 1024**3
_GUEST_DISK = 32 * _GIB  # The size of the guest's disk in stack.yaml.j2.
_DEFAULT_STORAGES = ("local-lvm", "local-zfs", "local-btrfs")


def for_disks(cluster: Survey, answers: Answers) -> tuple[str, list[str]]:
    """Return the storage for the guests' disks, and the lines that explain the choice."""

    def rank(entry: Entry) -> tuple[int, ...]:
        # Size comes last, because the largest storage is usually the slowest one, or the one for backups.
        return (
            can_snapshot(entry),
            entry.get("avail", 0) >= _GUEST_DISK,
            entry["storage"] in _DEFAULT_STORAGES,
            "backup" not in entry["storage"].lower() and "backup" not in content_of(entry),
            has_native_snapshots(entry),
            not entry.get("shared"),
            entry.get("avail", 0),
        )

    choices = _ranked_choices(cluster, "images", rank)
    best = next(iter(choices))
    question = Question(
        "--disks",
        "Storage for the guests' disks",
        "Several storages take disks, and the fastest is the best",
        choices=choices,
        default=best,
        check=lambda name: _require_usable_storage(cluster, name, "images", choices),
    )
    chosen = answers.resolve(question, best if len(choices) == 1 else None)
    notes = _explain_choice("Disks", "--disks", chosen, choices)
    if not can_snapshot(cluster.storages[chosen]):
        notes.append(f"Before `up`: {chosen} is not known to take snapshots, which every guest needs.")
    return chosen, notes


def for_files(cluster: Survey, answers: Answers) -> tuple[str, list[str]]:
    """Return the storage for the cloud image and the seed ISOs, and the lines that explain the choice."""

    def rank(entry: Entry) -> tuple[int, ...]:
        # Prefer agentvm's own storage, which the token may write to, then `local`, which earlier releases' tokens use.
        # The `import` content type matters less, since it is easy to add.
        name = entry["storage"]
        return name == STORAGE, name == "local", "import" in content_of(entry), not entry.get("shared")

    choices = _ranked_choices(cluster, "iso", rank)
    question = Question("--files", "", "", check=lambda name: _require_usable_storage(cluster, name, "iso", choices))
    chosen = answers.resolve(question, next(iter(choices)))
    return chosen, _explain_choice("Files", "--files", chosen, choices)


def _ranked_choices(cluster: Survey, content: str, rank: Callable[[Entry], tuple[int, ...]]) -> dict[str, str]:
    """Return a description of each active storage that accepts this content, by name, best first."""
    accepting = [entry for _, entry in sorted(cluster.storages.items()) if content in content_of(entry)]
    if active := [entry for entry in accepting if entry.get("active")]:
        return {entry["storage"]: _describe(entry, content) for entry in sorted(active, key=rank, reverse=True)}
    cause = f"no active storage of {cluster.node} is seen to take `{content}` content"
    if accepting:
        names = " or ".join(entry["storage"] for entry in accepting)
        raise FailedError(cause, f"enable {names} for this node under Datacenter > Storage, and see that it is mounted")
    raise FailedError(cause, f"allow that content on one, under Datacenter > Storage. Also, {HIDDEN_FIX}")


def _require_usable_storage(cluster: Survey, name: str, content: str, choices: dict[str, str]) -> None:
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
        facts += [] if can_snapshot(entry) else ["no snapshots known"]
    return ", ".join(facts)


def _explain_choice(title: str, flag: str, chosen: str, choices: dict[str, str]) -> list[str]:
    others = [f"    {name}: {detail}" for name, detail in choices.items() if name != chosen]
    return [f"{title}: {chosen} ({choices[chosen]}).", *([f"  {flag} takes another:", *others] if others else [])]
