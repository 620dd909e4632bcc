"""What the computers of one stack tell each other through git. All of it is public."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from agentvm.errors import InputError
from agentvm.spec.slots import MAX_SLOTS

NAME_PATTERN = r"^[a-z0-9][a-z0-9-]{0,39}$"

# These become lines of OpenSSH's files, so nothing else may pass for one.
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Key = Annotated[str, Field(pattern=r"^ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI[A-Za-z0-9+/]{43}$")]
Certificate = Annotated[str, Field(pattern=r"^ssh-ed25519-cert-v01@openssh\.com [A-Za-z0-9+/=]+$")]


class Computer(BaseModel):
    login: Key
    signer: Key
    # Of `login`, by their signers' keys. A snapshot knows only the computers of its day, and takes their word.
    certificates: dict[Key, Certificate] = {}


class Roster(BaseModel):
    version: Literal[1] = 1
    owner: Annotated[str, Field(pattern=r"^[0-9a-f]{10}$")]
    # Set where guests are older than this file. Their earlier snapshots take no computer's word for another.
    since: AwareDatetime | None = None
    computers: dict[Name, Computer] = {}
    removed: list[Key] = []
    host_keys: dict[Name, list[Key]] = {}  # A machine has the key of the computer that made it.
    slots: dict[Name, Annotated[int, Field(ge=1, le=MAX_SLOTS)]] = {}

    @property
    def is_shared(self) -> bool:
        return len(self.computers) > 1 or bool(self.removed)

    def is_admitted(self, name: str) -> bool:
        """The first is the one that made the stack, or else the oldest that is left."""
        return name == next(iter(self.computers)) or bool(self.computers[name].certificates)

    def name_of(self, login: str) -> str | None:
        return next((name for name, computer in self.computers.items() if computer.login == login), None)


def read_roster(path: Path) -> Roster | None:
    try:
        return Roster.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(
            f"stacks/{path.name} is damaged, or is a newer agentvm's",
            "finish the merge or restore it from git; or upgrade agentvm",
        ) from None
