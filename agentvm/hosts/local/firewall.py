"""Each guest's stored rules, and the one nftables table that is compiled from them all."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from agentvm import files, formats, process
from agentvm.hosts.local.netns import unshare
from agentvm.hosts.local.network import Network
from agentvm.policy import Ranges, Rule, Ruleset, fw, nftables
from agentvm.spec import Machine

_LIST = "list ruleset"


class Stored(BaseModel):
    version: Literal[1] = 1
    machine: Machine
    ipsets: dict[str, Ranges] = {}
    rules: tuple[Rule, ...] = ()

    @property
    def ruleset(self) -> Ruleset:
        """Less the sets that no rule names any more, which Pulumi deletes only at the end of an update."""
        named = Ruleset(ipsets={}, rules=self.rules).named_sets
        return Ruleset(ipsets={name: self.ipsets[name] for name in named if name in self.ipsets}, rules=self.rules)


class Firewall:
    def __init__(self, directory: Path, network: Network) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._network = network
        self._lock = FileLock(directory / "firewall.lock")
        self._unloaded = directory / "unloaded"
        for path in directory.glob("*.json"):  # Rules of a newer agentvm stop a command before it changes anything.
            with suppress(FileNotFoundError):
                formats.read(path)

    def stored(self, machine: Machine) -> Stored:
        path = self._path(machine)
        return _read(path) if path.exists() else Stored(machine=machine)

    @contextmanager
    def editing(self, machine: Machine) -> Iterator[Stored]:
        with self._lock:
            stored = self.stored(machine)
            yield stored
            self._unloaded.touch()
            if stored.ipsets or stored.rules:
                files.write(self._path(machine), stored.model_dump_json(indent=2))
            else:
                self._path(machine).unlink(missing_ok=True)
            self.load()

    def load(self) -> None:
        """Swap the namespace's whole ruleset, in one transaction."""
        with self._lock:
            if netns := self._network.find():
                netns.run("nft", "--file", "-", stdin=self._table())
            self._unloaded.unlink(missing_ok=True)

    def finish_edit(self) -> bool:
        """One that was stored and then killed. Any other difference in the kernel is a fault, and stays to be seen."""
        if unfinished := self._unloaded.exists():
            self.load()
        return unfinished

    def faults(self) -> list[str]:
        """How the kernel's ruleset differs from the stored rules."""
        with self._lock:
            if not (netns := self._network.find()):
                return []
            live, wanted = netns.run("nft", _LIST), _as_listed(self._table())
        return [f"nftables: {' '.join(difference.split())}" for difference in fw.differences(wanted, live)]

    def is_gone(self) -> bool:
        with self._lock:
            netns = self._network.find()
            return netns is not None and not netns.run("nft", "list tables").strip()

    def _table(self) -> str:
        guests = [_read(path) for path in sorted(self._directory.glob("*.json"))]
        return nftables.compile_table((guest.machine, guest.ruleset) for guest in guests)

    def _path(self, machine: Machine) -> Path:
        return self._directory / f"{machine.address}.json"


def _read(path: Path) -> Stored:
    return formats.load(
        path, Stored.model_validate_json, "delete it, and run `agentvm up`, which writes the rules again"
    )


@functools.lru_cache(maxsize=1)
def _as_listed(table: str) -> str:
    """nft rewords what it is given, so let it: load the table into a scratch namespace, and list that."""
    command = [*unshare("--net"), "sh", "-c", f"nft --file - && nft {_LIST}"]
    return process.run(command, stdin=table.encode()).stdout.decode()
