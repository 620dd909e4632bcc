"""Reaching a machine over a shared connection, and running commands there.

The user's own SSH set-up applies only to `network.jump`, which is the host's `ssh_proxy`.
"""

import io
import shlex
import sys
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import IO

from agentvm import process, progress
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest.ssh.config import CARRIED, SshConfig
from agentvm.guest.ssh.failures import FailedLogin
from agentvm.hosts import Host, Power, is_known_off
from agentvm.hosts.vm import DisplacedError
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.waiting import eventually

ADMIN = "agentvm"
DEV = "dev"

BOOT_TIMEOUT = 600  # A stock image's first boot, emulated, on a busy machine.
QUIET_WAIT = 45  # After so long, a wait for a boot says where to look.
OUTPUT_LIMIT = 32 << 20  # Of one command, in memory or in its log.

_JUMP = "jump"
_SSH_FAILED = 255
_MOST_HINTS = 4
_STRANGERS_TIMEOUT = 5  # A firewall drops a stranger's call, and only a timeout tells.


class Ssh:
    def __init__(
        self,
        stack: StackFiles,
        host: Host,
        machine: Machine,
        user: str,
        *,
        purpose: str = "",
        seed_key: str | None = None,
    ) -> None:
        """Each `purpose` has a connection of its own, so that closing one ends nobody else's session.

        `seed_key` is the throwaway host key that a machine has until it is first configured.
        """
        self._stack = stack
        self._host = host
        self._machine = machine
        self._vm = host.vm(machine)
        self._config = SshConfig(stack, machine, user, purpose, seed_key, crosses_network=bool(host.sharing))
        self._jump = Ssh(stack, host, machine.gateway, ADMIN, purpose=_JUMP) if machine.gateway else None
        self.alias = machine.name
        self.config = self._config.path

    def open(self) -> None:
        """Connect, so that a failure to connect is never taken for a command's own."""
        self._prepare()
        if self._control("check"):
            if not (is_known_off(self._vm) or self._gateway_is_known_off()):
                return
            self.close()  # Nothing told it that the other end has gone, and it would take a minute to notice.
        if self._jump:
            self._jump.open()
        if (failure := self._log_in()) and self._vm.process and self._vm.process.resume():
            failure = self._log_in()
        if not failure:
            return
        power = Power.RUNNING
        try:
            power = self._vm.power()
        except DisplacedError:
            raise
        except AgentvmError:
            pass  # SSH needs no token, so there may be none to ask the host with.
        if power is Power.RUNNING:
            raise failure.error(failure.obstacle())
        if power is Power.STOPPED:
            raise UnreachableError(f"{self.alias} is stopped", "run `agentvm start`")
        raise UnreachableError(f"{self.alias} has not been made", "run `agentvm up`")

    def wait(self, timeout: float = BOOT_TIMEOUT) -> None:
        """Connect to a machine that may be booting."""
        if self._jump:
            self._jump.wait()
        self._prepare()
        failures: list[FailedLogin] = []
        began, hints = time.monotonic(), set[str]()

        def answers() -> bool:
            if self._vm.process:
                self._vm.process.resume()
            if not (failure := self._log_in()):
                return True
            if failure.is_final:
                raise failure.error(None)
            self._require_running()
            if not failures and (obstacle := failure.obstacle()):
                if obstacle.certain:
                    raise failure.error(obstacle)
                progress.say(f"Waiting for {self.alias}. So far {obstacle.cause}.")
            failures.append(failure)
            overdue = time.monotonic() - began >= QUIET_WAIT and len(hints) < _MOST_HINTS
            if overdue and (hint := self._vm.console_hint()) not in hints:
                hints.add(hint)
                progress.say(f"{self.alias} does not answer SSH yet, and has {timeout / 60:g} min in all; {hint}")
            return False

        if not eventually(answers, timeout=timeout, interval=0.3):
            raise failures[-1].error(failures[-1].obstacle())

    def run(
        self, command: Sequence[str], *, stdin: bytes = b"", log: Path | None = None, timeout: float = 600
    ) -> process.Result:
        """The output is returned, or appended to `log`."""
        if not log:
            return self._capture(self._command(command), stdin, timeout)
        with log.open("ab", buffering=0) as sink:
            return self._limited(self._command(command), stdin, sink, timeout, merged=True)

    def bounded(
        self, command: Sequence[str], source: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
    ) -> process.Result:
        result = process.bounded(self._command(command), source, sink, limit=limit, timeout=timeout)
        if result.returncode == _SSH_FAILED:
            raise self._lost()
        return result

    def lines(self, command: Sequence[str]) -> Generator[str, None, None]:
        """The command's output as it comes."""
        if (yield from process.lines(self._command(command))) == _SSH_FAILED:
            raise self._lost()

    def attach(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, forwards: Sequence[str] = ()
    ) -> int:
        """`variables` travel inside the connection, and so are in no argument list and no file."""
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        carried = {CARRIED + name: value for name, value in (variables or {}).items()}
        options = ["-t" if terminal else "-T"]
        if forwards:  # On a connection of their own, or they would last as long as the shared one.
            options += ["-S", "none", "-o", "ExitOnForwardFailure=yes", *(f"-L{forward}" for forward in forwards)]
        status = process.attach(self._command(command, options), env=carried)
        if status == _SSH_FAILED and not self._control("check"):
            self.open()  # Says why, if the machine has gone.
            raise self._lost()
        return status

    def proxy(self) -> list[str]:
        """A command whose standard streams reach the machine's port 22. Empty where none is needed."""
        if self._jump:
            return ["ssh", "-F", str(self._jump.config), "-W", f"{self._machine.address}:22", self._jump.alias]
        return self._vm.ssh_proxy() or []

    def stanza(self, name: str, proxy: Sequence[str]) -> str:
        """For the user's own SSH configuration."""
        return self._config.stanza(name, proxy)

    def close(self) -> None:
        self._control("exit")

    def retire(self) -> None:
        """Later commands log in anew, and those that are running go on."""
        self._control("stop")

    def _prepare(self) -> None:
        self._config.write(self.proxy())
        if self._vm.process:
            self._vm.process.thaw()

    def _gateway_is_known_off(self) -> bool:
        return self._jump is not None and is_known_off(self._jump._vm)

    def _require_running(self) -> None:
        if self._vm.power() is not Power.RUNNING:
            raise FailedError(f"{self.alias} stopped while booting", self._vm.console_hint())
        if self._gateway_is_known_off():
            raise FailedError(f"the gateway stopped while {self.alias} was booting", "run the command again")

    def _log_in(self) -> FailedLogin | None:
        # Later commands share the master that this leaves, so no Ctrl-C here may reach its proxy command.
        hasty = not self._jump and self._host.sharing and self._host.sharing.is_stranger(self._machine)
        options = ["-T", f"-oConnectTimeout={_STRANGERS_TIMEOUT}"] if hasty else ["-T"]
        result = self._capture(self._command(["true"], options), b"", 300, own_session=True)
        return FailedLogin(self._stack, self._host, self._machine, result.stderr) if result.returncode else None

    def _capture(
        self, ssh: process.Command, stdin: bytes, timeout: float, *, own_session: bool = False
    ) -> process.Result:
        result = self._limited(ssh, stdin, output := io.BytesIO(), timeout, own_session=own_session)
        result.stdout = output.getvalue()
        return result

    def _limited(
        self,
        ssh: process.Command,
        stdin: bytes,
        sink: IO[bytes],
        timeout: float,
        *,
        merged: bool = False,
        own_session: bool = False,
    ) -> process.Result:
        try:
            return process.bounded(
                ssh, stdin, sink, limit=OUTPUT_LIMIT, timeout=timeout, merged=merged, own_session=own_session
            )
        except process.TooMuchOutputError:
            raise process.TooMuchOutputError(
                f"{self.alias} answered a command with over {OUTPUT_LIMIT >> 20} MiB",
                "make what runs there quieter; if it is nothing of yours, run `agentvm rollback`",
            ) from None

    def _command(self, command: Sequence[str], options: Sequence[str] = ("-T",)) -> process.Command:
        return ["ssh", "-F", self.config, *options, "--", self.alias, shlex.join(command)]

    def _control(self, order: str) -> bool:
        socket = self._config.socket()
        command: process.Command = ["ssh", "-F", "none", "-S", socket, "-O", order, "--", self.alias]
        return socket.exists() and not process.run(command, check=False, timeout=30).returncode

    def _lost(self) -> UnreachableError:
        return UnreachableError(f"the connection to {self.alias} was lost", "see `agentvm status`")


def disconnect(stack: StackFiles, host: Host, machine: Machine) -> None:
    """End the shared connections to a machine that has gone off, which would otherwise hang on."""
    for user, purpose in ((ADMIN, ""), (DEV, ""), (ADMIN, _JUMP)):
        Ssh(stack, host, machine, user, purpose=purpose).close()
