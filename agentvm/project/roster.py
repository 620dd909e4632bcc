"""The roster: a file in git that lists the computers sharing a stack, their public keys, and the guests' slots.

A snapshot or seed that is older than the roster trusts only the first computer, so no other can roll back to it.
"""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from agentvm.spec.slots import MAX_SLOTS

NAME_PATTERN = r"^[a-z0-9][a-z0-9-]{0,39}$"

# These values are written into OpenSSH's files, so strict patterns stop anything else from being injected there.
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Key = Annotated[str, Field(pattern=r"^ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI[A-Za-z0-9+/]{43}$")]
Certificate = Annotated[str, Field(pattern=r"^ssh-ed25519-cert-v01@openssh\.com [A-Za-z0-9+/=]+$")]


class Computer(BaseModel):
    login: Key
    signer: Key
    # Other computers' certificates for the `login` key, by signing key. A guest accepts them without having seen
    # `login`, so this computer can log in even to a snapshot taken before it joined.
    certificates: dict[Key, Certificate] = {}


class Roster(BaseModel):
    version: Literal[1] = 1
    owner: Annotated[str, Field(pattern=r"^[0-9a-f]{10}$")]
    # When the roster was created, or None if no guests existed yet. Older snapshots do not accept login certificates.
    since: AwareDatetime | None = None
    computers: dict[Name, Computer] = {}
    removed: list[Key] = []
    host_keys: dict[Name, list[Key]] = {}  # Each machine's possible SSH host keys: one per computer that may build it.
    slots: dict[Name, Annotated[int, Field(ge=1, le=MAX_SLOTS)]] = {}

    @property
    def is_shared(self) -> bool:
        return len(self.computers) > 1 or bool(self.removed)

    def is_admitted(self, name: str) -> bool:
        """Return whether a computer may log in: it has a certificate, or it is the oldest in the roster."""
        return name == next(iter(self.computers)) or bool(self.computers[name].certificates)

    def name_of(self, login: str) -> str | None:
        return next((name for name, computer in self.computers.items() if computer.login == login), None)
