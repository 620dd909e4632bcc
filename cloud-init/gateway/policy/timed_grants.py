"""The names that guests have been granted for a time. The proxy reads them, with their deadlines, from two maps."""

import json
import math
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

RUNTIME = Path(os.environ.get("RUNTIME_DIRECTORY", "/run/agentvm-gateway"))
STORE, NAMES, BUCKETS = (RUNTIME / name for name in ("timed.json", "timed-names.map", "timed-buckets.map"))


@dataclass
class Grant:
    guest: str
    label: str
    entries: list[str] = field(default_factory=list)  # As the owner wrote them. They are only shown.
    names: list[str] = field(default_factory=list)  # Host names, and wildcards that begin with `*.`.
    buckets: list[str] = field(default_factory=list)  # The presets whose bucket may be read, and those buckets' hosts.
    # The proxy goes by the date, and timers by the time since boot. A grant ends at the first of the two deadlines, so
    # that it is prolonged neither by setting the clock back nor by pausing the gateway and then correcting its clock.
    until: float = 0
    until_uptime: float = 0

    def seconds_left(self) -> float:
        return min(self.until - time.time(), self.until_uptime - time.monotonic())

    def end_in(self, seconds: float) -> None:
        self.until, self.until_uptime = time.time() + seconds, time.monotonic() + seconds

    def clock_has_moved(self) -> bool:
        return abs((self.until - time.time()) - (self.until_uptime - time.monotonic())) > 0.5

    def add(self, more: dict[str, list[str]]) -> None:
        self.entries = list(dict.fromkeys([*self.entries, *more["entries"]]))
        self.names = sorted({*self.names, *more["names"]})
        self.buckets = sorted({*self.buckets, *more["buckets"]})


def in_force() -> list[Grant]:
    stored = [Grant(**each) for each in json.loads(STORE.read_text())] if STORE.exists() else []
    return [grant for grant in stored if grant.seconds_left() > 0]


def maps(grants: list[Grant]) -> dict[Path, dict[str, int]]:
    """Return each map's deadlines by key. The proxy takes the first key that matches, so the latest come first.

    The proxy compares the ends of =NAME@GUEST and of a key. So a key with the = is for one name, and any other for the
    names below one.
    """
    tables: dict[Path, dict[str, int]] = {NAMES: {}, BUCKETS: {}}
    for grant in sorted(grants, key=lambda grant: -grant.until):
        endings = [name[1:] if name.startswith("*") else f"={name}" for name in grant.names]
        for path, keys in ((NAMES, endings), (BUCKETS, grant.buckets)):
            for key in keys:
                tables[path].setdefault(f"{key}@{grant.guest}", int(grant.until))
    # HAProxy forgets its cached misses when a key is deleted, and not when a map is replaced. So `@` is always there.
    return tables | {NAMES: tables[NAMES] | {"@": 0}}


def save(grants: list[Grant]) -> None:
    texts = {STORE: json.dumps([asdict(grant) for grant in grants])}
    for path, table in maps(grants).items():
        texts[path] = "".join(f"{key} {until}\n" for key, until in table.items())
    for path, text in texts.items():
        (draft := path.with_suffix(".new")).unlink(missing_ok=True)
        with draft.open("x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(text)
        draft.replace(path)


def report() -> list[dict[str, object]]:
    return [
        {"guest": each.guest, "label": each.label, "entries": each.entries, "seconds": math.ceil(each.seconds_left())}
        for each in in_force()
    ]
