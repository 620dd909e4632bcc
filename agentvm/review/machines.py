"""Describing how two versions of a machine differ, and what each difference takes to apply."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agentvm.guest.configure import Settings
from agentvm.policy.diff import describe_change
from agentvm.review.summary import Detail, MachineChange
from agentvm.spec import Machine
from agentvm.spec.mcp import McpServer
from agentvm.spec.ports import split_port

NARROWER_FIREWALL = "its firewall allows less, and open connections must end"

# Changing these Machine fields needs no restart: `subnet` and `router` are set over SSH, and `gateway` is another VM.
_FIELDS_WITHOUT_RESTART = {"subnet", "router", "gateway"}
_LONGEST_VALUE = 80


def creation(machine: Machine, egress: str | None) -> MachineChange:
    size = machine.model_dump(mode="json", include={"cores", "memory", "disk"}) | ({"egress": egress} if egress else {})
    return MachineChange(machine.name, "create", ", ".join(f"{key} {value}" for key, value in size.items()))


def reasons_to_replace(old: Machine, new: Machine) -> list[str]:
    if old.identity == new.identity:
        return []
    # A slot decides the address, so naming both would say the same thing twice.
    fields = {"id", "slot" if old.slot and new.slot else "address"}
    return differences(*(each.model_dump(mode="json", include=fields) for each in (old, new)))


def reasons_to_restart(old: Machine, new: Machine) -> list[str]:
    return differences(*(each.model_dump(mode="json", exclude=_FIELDS_WITHOUT_RESTART) for each in (old, new)))


def setting_changes(guest: str, old: Settings, new: Settings) -> Iterator[Detail]:
    """Yield the changes to a guest's settings, except for those that are reported as access."""
    elsewhere = {"dns", "egress", "api_key", "sudo", "keys", "services", "extensions", "mcp"}
    before, after = (each.model_dump(exclude=elsewhere) for each in (old, new))
    yield from (Detail(guest, text) for text in _server_changes(old.mcp, new.mcp))
    for key in ("home", "packages", "secrets"):
        was, now = before.pop(key), after.pop(key)
        yield from (Detail(guest, f"{key} gains {entry}") for entry in now if entry not in was)
        yield from (Detail(guest, f"{key} loses {entry}") for entry in was if entry not in now)
    for keys in (before, after):
        keys |= dict(f"env.{entry}".split("=", 1) for entry in keys.pop("env"))
        keys |= {f"model.{key}": value for key, value in (keys.pop("model") or {}).items()}
    yield from (Detail(guest, text) for text in differences(before, after))


def port_changes(guest: str, old: Sequence[str], new: Sequence[str]) -> Iterator[Detail]:
    yield from (Detail(guest, f"ports gains {split_port(entry)}") for entry in new if entry not in old)
    yield from (Detail(guest, f"ports loses {split_port(entry)}") for entry in old if entry not in new)


def _server_changes(old: Mapping[str, McpServer], new: Mapping[str, McpServer]) -> Iterator[str]:
    yield from (f"mcp loses {name}" for name in sorted(old.keys() - new.keys()))
    for name, server in sorted(new.items()):
        if name not in old:
            yield f"mcp gains {name}: {server.describe()}"
        elif server.describe() != old[name].describe():
            yield f"mcp.{name} becomes {server.describe()}"
        elif server != old[name]:
            yield f"a change to mcp.{name}"


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Describe each key whose value differs. A value that would not fit on a line, such as a script, is left out."""
    found = []
    for key in {**new, **old}:
        if old.get(key) != new.get(key):
            was, now = _short_text(old.get(key)), _short_text(new.get(key))
            found.append(describe_change(key, was, now) if was and now else f"a change to {key}")
    return found


def _short_text(value: object) -> str | None:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, dict) for part in parts):
        return None
    words = (str(part).lower() if isinstance(part, bool) else str(part) for part in parts if part is not None)
    text = " ".join(words).strip() or "unset"
    return text if len(text) <= _LONGEST_VALUE and "\n" not in text else None
