"""Runs commands in a machine over a shared SSH connection.

The user's own SSH configuration is read only to reach the jump host that `network.jump` names.
"""

import io
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NoReturn

from agentvm import process, progress
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest.ssh.client import SSH_FAILURE_STATUS, Client
from agentvm.guest.ssh.config import SshConfig
from agentvm.hosts import Host, Power, is_known_off
from agentvm.hosts.host import Obstacle
from agentvm.hosts.vm import DisplacedError
from agentvm.project import StackFiles
from agentvm.spec import Machine
from agentvm.text import tail
from agentvm.waiting import eventually

ADMIN = "agentvm"
DEV = "dev"

BOOT_TIMEOUT = 600  # Seconds. Enough for a stock image's first boot, emulated on a busy computer.
QUIET_WAIT = 45  # Seconds to wait for a boot before telling the user how to see the console.
OUTPUT_LIMIT = 32 << 20  # The most bytes that one command may print, to memory or to its log.

_JUMP_PURPOSE = "jump"
_MAX_CONSOLE_HINTS = 4
_BLOCKED_CONNECT_TIMEOUT = 5  # Seconds. Short, for when the firewall is likely to drop this computer's packets.
_LOGIN_DENIED = b"Permission denied"
_UNKNOWN_HOST_KEY = b"Host key verification failed"


@dataclass(frozen=True)
class _FailedLogin:
    """A failed SSH login, which can be turned into an error with a likely cause and a fix."""

    stack: StackFiles
    host: Host
    machine: Machine
    stderr: bytes

    @property
    def is_permanent(self) -> bool:
        """Return whether the login would fail in the same way after the machine has finished booting."""
        return any(text in self.stderr for text in (_UNKNOWN_HOST_KEY, b"Bad configuration", b"bad permissions"))

    def obstacle(self) -> Obstacle | None:
        """Spend a few seconds looking for what blocked SSH, unless the machine answered or is behind a gateway."""
        answered = self.is_permanent or _LOGIN_DENIED in self.stderr
        if self.machine.gateway or answered or not self.host.sharing:
            return None
        return self.host.sharing.ssh_obstacle(self.machine)

    def error(self, obstacle: Obstacle | None) -> UnreachableError:
        name = self.machine.name
        no_answer = f"{name} does not answer SSH at {self.machine.address}"
        if obstacle:
            return UnreachableError(f"{no_answer}: {obstacle.cause}", obstacle.fix)
        roster, hint = f"stacks/{self.stack.roster_file.name}", self.host.vm(self.machine).console_hint()
        if self.stack.joined and _LOGIN_DENIED in self.stderr:
            return UnreachableError(
                f"{name} does not take this computer's key",
                f"push {roster}, pull it on the computer that made the stack, and run `agentvm up` there",
            )
        if _UNKNOWN_HOST_KEY in self.stderr and self.stack.roster_file.exists():
            hint = f"if another computer has made it anew, pull {roster}; otherwise {hint}"
        elif not self.machine.gateway and self.host.sharing:
            hint = f"if network.workstations has changed, run `agentvm workstation add`; otherwise {hint}"
        return UnreachableError(f"{no_answer}: {tail(self.stderr) or 'no reply'}", hint)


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
        """Describe a connection without opening it.

        Each `purpose` gets a separate connection, so that closing one ends no other session. `seed_key` is the
        temporary host key that a machine has until it is first configured.
        """
        self._stack = stack
        self._host = host
        self._machine = machine
        self._vm = host.vm(machine)
        self._config = SshConfig(stack, machine, user, purpose, seed_key, crosses_network=bool(host.sharing))
        self._jump = Ssh(stack, host, machine.gateway, ADMIN, purpose=_JUMP_PURPOSE) if machine.gateway else None
        self.alias = machine.name
        self.config = self._config.path

    @cached_property
    def client(self) -> Client:
        return Client(self.config, self.alias, self._config.socket())

    def open(self) -> None:
        """Connect ahead of any command, so that a failure to connect is never mistaken for the command's failure."""
        self._prepare_to_connect()
        if self.client.control("check"):
            if not (is_known_off(self._vm) or self._gateway_is_known_off()):
                return
            self.close()  # The machine is off, and ssh would take a minute to notice that its connection is dead.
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
            pass  # The power state is unknown. A user who only needs SSH may have no API token for the host.
        if power is Power.RUNNING:
            raise failure.error(failure.obstacle())
        if power is Power.STOPPED:
            raise UnreachableError(f"{self.alias} is stopped", "run `agentvm start`")
        raise UnreachableError(f"{self.alias} has not been made", "run `agentvm up`")

    def wait(self, timeout: float = BOOT_TIMEOUT) -> None:
        """Connect to a machine that may be booting."""
        if self._jump:
            self._jump.wait()
        self._prepare_to_connect()
        failures: list[_FailedLogin] = []
        began, hints = time.monotonic(), set[str]()

        def try_login() -> bool:
            if self._vm.process:
                self._vm.process.resume()
            if not (failure := self._log_in()):
                return True
            if failure.is_permanent:
                raise failure.error(None)
            self._require_running()
            if not failures and (obstacle := failure.obstacle()):
                if obstacle.certain:
                    raise failure.error(obstacle)
                progress.say(f"Waiting for {self.alias}. So far {obstacle.cause}.")
            failures.append(failure)
            overdue = time.monotonic() - began >= QUIET_WAIT and len(hints) < _MAX_CONSOLE_HINTS
            if overdue and (hint := self._vm.console_hint()) not in hints:
                hints.add(hint)
                progress.status(self.alias, f"waiting up to {timeout / 60:g} min for it to answer SSH; {hint}")
            return False

        if not eventually(try_login, timeout=timeout, interval=0.3):
            raise failures[-1].error(failures[-1].obstacle())

    def run(
        self, command: Sequence[str], *, stdin: bytes = b"", log: Path | None = None, timeout: float = 600
    ) -> process.Result:
        """Run a command. Its output is returned, or is appended to `log` if one is given."""
        return self._run_ssh(self.client.command(command), stdin, timeout, log=log)

    def bounded(
        self, command: Sequence[str], source: IO[bytes] | bytes, sink: IO[bytes], *, limit: int, timeout: float
    ) -> process.Result:
        """Run a command with `source` as its input, and write at most `limit` bytes of its output to `sink`."""
        result = process.bounded(self.client.command(command), source, sink, limit=limit, timeout=timeout)
        if result.returncode == SSH_FAILURE_STATUS:
            raise self.client.lost_error()
        return result

    def lines(self, command: Sequence[str]) -> Generator[str, None, None]:
        """Run a command, and yield each line of its output as it arrives."""
        if (yield from process.lines(self.client.command(command))) == SSH_FAILURE_STATUS:
            raise self.client.lost_error()

    def attach(
        self, command: Sequence[str], variables: Mapping[str, str] | None = None, forwards: Sequence[str] = ()
    ) -> int:
        """Run a command on the user's terminal. `variables` travel inside SSH, never in arguments or files."""
        if (status := self.client.attach(command, variables, forwards)) is None:
            self.raise_connection_lost()
        return status

    def raise_connection_lost(self) -> NoReturn:
        self.open()  # If the machine has stopped, this raises an error that says so.
        raise self.client.lost_error()

    def proxy(self) -> list[str]:
        """Return a command whose standard streams reach the machine's port 22, or [] if none is needed."""
        if self._jump:
            return ["ssh", "-F", str(self._jump.config), "-W", f"{self._machine.address}:22", self._jump.alias]
        return self._vm.ssh_proxy() or []

    def stanza(self, name: str, proxy: Sequence[str]) -> str:
        """Return a Host block for this machine, to go in the user's own SSH configuration."""
        return self._config.stanza(name, proxy)

    def write_config(self) -> None:
        """Bring the file `config` up to date, for an `ssh` that some other process runs."""
        if self._jump:
            self._jump.write_config()
        self._config.write(self.proxy())

    def close(self) -> None:
        self.client.control("exit")

    def stop_sharing(self) -> None:
        """Make later commands log in again, without interrupting the commands that are running."""
        self.client.control("stop")

    def _prepare_to_connect(self) -> None:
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

    def _log_in(self) -> _FailedLogin | None:
        # Later commands reuse this connection, so `own_session` keeps Ctrl-C from killing ssh's ProxyCommand.
        likely_blocked = not self._jump and self._host.sharing and self._host.sharing.is_unlisted_caller(self._machine)
        options = ["-T", f"-oConnectTimeout={_BLOCKED_CONNECT_TIMEOUT}"] if likely_blocked else ["-T"]
        result = self._run_ssh(self.client.command(["true"], options), b"", 300, own_session=True)
        return _FailedLogin(self._stack, self._host, self._machine, result.stderr) if result.returncode else None

    def _run_ssh(
        self, ssh: process.Command, stdin: bytes, timeout: float, *, log: Path | None = None, own_session: bool = False
    ) -> process.Result:
        output = io.BytesIO()
        try:
            with log.open("ab", buffering=0) if log else nullcontext(output) as sink:
                result = process.bounded(
                    ssh, stdin, sink, limit=OUTPUT_LIMIT, timeout=timeout, merged=bool(log), own_session=own_session
                )
        except process.TooMuchOutputError:
            raise process.TooMuchOutputError(
                f"{self.alias} answered a command with over {OUTPUT_LIMIT >> 20} MiB",
                "make the command print less; if you did not start it, run `agentvm rollback`",
            ) from None
        result.stdout = output.getvalue()
        return result


def disconnect(stack: StackFiles, host: Host, machine: Machine) -> None:
    """Close the shared connections to a machine that has stopped. They would otherwise hang."""
    for user, purpose in ((ADMIN, ""), (DEV, ""), (ADMIN, _JUMP_PURPOSE)):
        Ssh(stack, host, machine, user, purpose=purpose).close()
