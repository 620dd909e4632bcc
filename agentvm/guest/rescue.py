"""Runs a command as `dev` through QEMU's guest agent, for when SSH cannot get in. Every reply is untrusted."""

import base64
import os
import secrets
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from agentvm import data
from agentvm.errors import AgentvmError, InputError, UnreachableError
from agentvm.hosts import Power, Vm
from agentvm.text import tail
from agentvm.waiting import eventually

LIMIT = 1 << 20  # The most bytes of input, and of each output stream.
TIMEOUT = 600

_CHUNK_BYTES = 42_000  # Proxmox accepts 64 KiB of input per call, which must hold one chunk in base64 and the script.
_GRACE_SECONDS = 60


@dataclass(frozen=True)
class CommandResult:
    status: int
    stdout: bytes
    stderr: bytes
    whole: bool  # False if an output stream was truncated at LIMIT.


class _ExecReply(BaseModel):
    pid: int = Field(ge=0, lt=1 << 31)


class _ExecStatus(BaseModel):
    exited: bool
    exitcode: int | None = Field(None, ge=0, le=255)
    signal: int = Field(0, ge=0, le=127)
    stdout: str = Field("", alias="out-data")
    stderr: str = Field("", alias="err-data")

    @property
    def status(self) -> int:
        return 128 + self.signal if self.exitcode is None else self.exitcode


def execute(vm: Vm, command: Sequence[str], stdin: bytes) -> CommandResult:
    if len(stdin) > LIMIT:
        raise InputError(f"--rescue: takes at most {LIMIT >> 20} MiB of input", "send it in parts")
    if (power := vm.power()) is not Power.RUNNING:
        fix = "run `agentvm start`" if power is Power.STOPPED else "run `agentvm up`"
        raise UnreachableError(f"{vm.machine.name} is {power}", fix)
    job = secrets.token_hex(8)
    try:
        for name, content in (("command", os.fsencode(shlex.join(command))), ("input", stdin)):
            for start in range(0, len(content) or 1, _CHUNK_BYTES):
                chunk = base64.b64encode(content[start : start + _CHUNK_BYTES]).decode()
                if (stored := _call_script(vm, ["keep", job, name, chunk], _GRACE_SECONDS)).status:
                    raise _agent_error(vm, f"could not store the {name}: {tail(stored.stderr)}")
        state = _call_script(vm, ["run", job, str(TIMEOUT), str(LIMIT + 1)], TIMEOUT + _GRACE_SECONDS)
    except KeyboardInterrupt:
        with suppress(AgentvmError):
            _call_script(vm, ["cancel", job], _GRACE_SECONDS)
        raise
    try:
        stdout, stderr = (base64.b64decode(text, validate=True) for text in (state.stdout, state.stderr))
    except ValueError:
        raise _agent_error(vm, f"gave output that cannot be read: {tail(state.stderr)}") from None
    return CommandResult(state.status, stdout[:LIMIT], stderr[:LIMIT], whole=max(len(stdout), len(stderr)) <= LIMIT)


def _call_script(vm: Vm, arguments: Sequence[str], timeout: float) -> _ExecStatus:
    """Call one function of rescue.sh in the guest, and wait for it to exit."""
    script = (data.CLOUD_INIT / "rescue" / "rescue.sh").read_text()
    state = _ExecStatus(exited=False)

    def has_ended() -> bool:
        nonlocal state
        state = _ExecStatus.model_validate(vm.agent.exec_status(pid))
        return state.exited

    try:
        pid = _ExecReply.model_validate(vm.agent.run("/bin/bash", f"{script}{shlex.join(arguments)}\n")).pid
        if not eventually(has_ended, timeout=timeout, interval=0.2):
            raise _agent_error(vm, f"has not finished in {timeout:.0f} s")
    except ValidationError:
        raise _agent_error(vm, "gave a reply that cannot be read") from None
    return state


def _agent_error(vm: Vm, what: str) -> UnreachableError:
    return UnreachableError(f"{vm.machine.name}'s guest agent {what}", "try again, or run `agentvm rollback`")
