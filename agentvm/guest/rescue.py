"""A command as `dev`, through the guest agent: for when no packet gets in. All that comes back is the guest's word."""

import base64
import os
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from agentvm import data
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.hosts import Host, Power
from agentvm.spec import Machine
from agentvm.text import tail
from agentvm.waiting import eventually

LIMIT = 1 << 20  # Of the input, and of each output.
TIMEOUT = 600

_PIECE = 42_000  # Proxmox takes 64 KiB of input at a time: this in base64, and the script.
_GRACE = 60
_SHELL = "/bin/bash"

Reply = TypeVar("Reply", bound=BaseModel)


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: bytes
    stderr: bytes
    whole: bool  # False where an output went past the limit, and was cut there.


class _Started(BaseModel):
    pid: int = Field(ge=0, lt=1 << 31)


class _State(BaseModel):
    exited: bool
    exitcode: int | None = Field(None, ge=0, le=255)
    signal: int = Field(0, ge=0, le=127)
    stdout: str = Field("", alias="out-data")
    stderr: str = Field("", alias="err-data")

    @property
    def status(self) -> int:
        return 128 + self.signal if self.exitcode is None else self.exitcode


def execute(host: Host, machine: Machine, command: Sequence[str], stdin: bytes) -> Outcome:
    if len(stdin) > LIMIT:
        raise InputError(f"--rescue: takes at most {LIMIT >> 20} MiB of input", "send it in parts")
    if (power := host.vm(machine).power()) is not Power.RUNNING:
        fix = "run `agentvm start`" if power is Power.STOPPED else "run `agentvm up`"
        raise UnreachableError(f"{machine.name} is {power}", fix)
    job = secrets.token_hex(8)
    try:
        for name, content in (("command", os.fsencode(shlex.join(command))), ("input", stdin)):
            for start in range(0, len(content) or 1, _PIECE):
                piece = base64.b64encode(content[start : start + _PIECE]).decode()
                if (kept := _call(host, machine, ["keep", job, name, piece], _GRACE)).status:
                    raise _failure(machine, f"could not store the {name}: {tail(kept.stderr)}")
        state = _call(host, machine, ["run", job, str(TIMEOUT), str(LIMIT + 1)], TIMEOUT + _GRACE)
    except KeyboardInterrupt:
        with suppress(AgentvmError):
            _call(host, machine, ["cancel", job], _GRACE)
        raise
    try:
        stdout, stderr = (base64.b64decode(text, validate=True) for text in (state.stdout, state.stderr))
    except ValueError:
        raise _failure(machine, f"gave output that cannot be read: {tail(state.stderr)}") from None
    return Outcome(state.status, stdout[:LIMIT], stderr[:LIMIT], whole=max(len(stdout), len(stderr)) <= LIMIT)


def _call(host: Host, machine: Machine, words: Sequence[str], timeout: float) -> _State:
    """One of the script's functions, to its end."""
    script = (data.CLOUD_INIT / "rescue" / "rescue.sh").read_text()
    pid = _read(_Started, machine, host.vm(machine).agent.run(_SHELL, f"{script}{shlex.join(words)}\n")).pid
    state = _State(exited=False)

    def has_ended() -> bool:
        nonlocal state
        state = _read(_State, machine, host.vm(machine).agent.outcome(pid))
        return state.exited

    if not eventually(has_ended, timeout=timeout, interval=0.2):
        raise _failure(machine, f"has not finished in {timeout:.0f} s")
    return state


def _read(model: type[Reply], machine: Machine, reply: object) -> Reply:
    try:
        return model.model_validate(reply)
    except ValidationError:
        raise _failure(machine, "gave a reply that cannot be read") from None


def _failure(machine: Machine, what: str) -> UnreachableError:
    return UnreachableError(f"{machine.name}'s guest agent {what}", "try again, or run `agentvm rollback`")
