"""Reaching a guest: with the stack's key and a pinned host key, and nothing of the user's own SSH set-up.

That set-up applies only to `network.jump`, which is the host's `ssh_proxy`.
"""

import contextlib
import hashlib
import io
import os
import shlex
import stat
import sys
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import IO

from agentvm import data, files, process, progress, templates
from agentvm.errors import AgentvmError, FailedError, UnreachableError
from agentvm.guest import logins
from agentvm.hosts import Host, Power
from agentvm.hosts.protocol import Obstacle
from agentvm.hosts.reviving import Reviving
from agentvm.project import StackFiles
from agentvm.project.keys import Identity
from agentvm.spec import Machine
from agentvm.text import tail
from agentvm.waiting import eventually

ADMIN = "agentvm"
DEV = "dev"

BOOT_TIMEOUT = 600  # A stock image's first boot, emulated, on a busy machine.
QUIET_WAIT = 45  # After so long, a wait for a boot says where to look.
OUTPUT_LIMIT = 32 << 20  # Of one command, in memory or in its log.

_JUMP = "jump"
_CARRIED = "AGENTVM_ENV_"
_WITH_ENV = "/usr/local/libexec/agentvm-with-env"
_SSH_FAILED = 255
_FATAL = (b"Host key verification failed", b"Bad configuration", b"bad permissions")
_DENIED = b"Permission denied"
_UNKNOWN_KEY = _FATAL[0]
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
        self._user = user
        self._seed_key = seed_key
        self._jump = Ssh(stack, host, machine.gateway, ADMIN, purpose=_JUMP) if machine.gateway else None
        self.alias = machine.name
        self.config = stack.private("ssh", ".".join(filter(None, [machine.name, user, purpose, "config"])))

    def open(self) -> None:
        """Connect, so that a failure to connect is never taken for a command's own."""
        self._write_config()
        self._thaw()
        if self._control("check"):
            if not any(map(self._host.is_known_off, filter(None, [self._machine, self._machine.gateway]))):
                return
            self.close()  # Nothing told it that the other end has gone, and it would take a minute to notice.
        if self._jump:
            self._jump.open()
        if (result := self._log_in()).returncode and self._resume():
            result = self._log_in()
        if not result.returncode:
            return
        power = Power.RUNNING
        with contextlib.suppress(AgentvmError):  # SSH needs no token, so there may be none to ask the host with.
            power = self._host.power(self._machine)
        if power is Power.RUNNING:
            raise self._unreachable(result, self._obstacle(result))
        fix = "run `agentvm start`" if power is Power.STOPPED else "run `agentvm up`"
        raise UnreachableError(f"{self.alias} is {power}", fix)

    def wait(self) -> None:
        """Connect to a machine that may be booting."""
        if self._jump:
            self._jump.wait()
        self._write_config()
        self._thaw()
        attempts: list[process.Result] = []
        began, hints = time.monotonic(), set[str]()

        def answers() -> bool:
            self._resume()
            attempts.append(result := self._log_in())
            if result.returncode and any(words in result.stderr for words in _FATAL):
                raise self._unreachable(result)
            if result.returncode:
                self._require_running()
            if len(attempts) == 1 and result.returncode and (obstacle := self._obstacle(result)):
                if obstacle.certain:
                    raise self._unreachable(result, obstacle)
                progress.say(f"Waiting for {self.alias}. So far {obstacle.cause}.")
            overdue = result.returncode and time.monotonic() - began >= QUIET_WAIT and len(hints) < _MOST_HINTS
            if overdue and (hint := self._host.console_hint(self._machine)) not in hints:
                hints.add(hint)
                progress.say(f"{self.alias} does not answer SSH yet, and has {BOOT_TIMEOUT // 60} min in all; {hint}")
            return not result.returncode

        if not eventually(answers, timeout=BOOT_TIMEOUT, interval=0.3):
            raise self._unreachable(attempts[-1], self._obstacle(attempts[-1]))

    def run(
        self, command: Sequence[str], *, stdin: bytes = b"", log: Path | None = None, timeout: float = 600
    ) -> process.Result:
        """The output is returned, or appended to `log`."""
        if not log:
            return self._capture(self._command(command), stdin, timeout)
        with log.open("ab", buffering=0) as sink:
            return self._limited(self._command(command), stdin, sink, timeout, merged=True)

    def bounded(
        self, command: Sequence[str], source: IO[bytes], sink: IO[bytes], *, limit: int, timeout: float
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
        carried = {_CARRIED + name: value for name, value in (variables or {}).items()}
        command = [_WITH_ENV, *command] if carried else command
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
        return self._host.ssh_proxy(self._machine) or []

    def stanza(self, name: str, proxy: Sequence[str], control: Path | None = None) -> str:
        """This machine's part of an OpenSSH configuration."""
        host_keys = [*logins.host_keys(self._stack, self.alias), *filter(None, [self._seed_key])]
        for path, text in (certificates := logins.certificates(self._stack)).items():
            _renew(path, text, 0o600)
        known_hosts = self.config.with_suffix(".known_hosts")
        _renew(known_hosts, "".join(f"{self.alias} {key}\n" for key in host_keys), 0o644)
        return templates.render(
            data.CLOUD_INIT / "ssh_config.j2",
            name=name,
            alias=self.alias,
            address=self._machine.address,
            user=self._user,
            carried=_CARRIED,
            identity=_quoted(Identity(self._stack).login_key_file),
            certificates=map(_quoted, certificates),
            known_hosts=_quoted(known_hosts),
            control=_quoted(control) if control else "none",
            proxy=shlex.join(proxy).replace("%", "%%") or "none",
        )

    def close(self) -> None:
        self._control("exit")

    def _require_running(self) -> None:
        if self._host.power(self._machine) is not Power.RUNNING:
            raise FailedError(f"{self.alias} stopped while booting", self._host.console_hint(self._machine))
        if self._jump and self._host.is_known_off(self._jump._machine):
            raise FailedError(f"the gateway stopped while {self.alias} was booting", "run the command again")

    def _thaw(self) -> None:
        if isinstance(self._host, Reviving):
            self._host.thaw(self._machine)

    def _resume(self) -> bool:
        return isinstance(self._host, Reviving) and self._host.resume(self._machine)

    def _log_in(self) -> process.Result:
        # Later commands share the master that this leaves, so no Ctrl-C here may reach its proxy command.
        hasty = not self._jump and self._host.is_stranger(self._machine)
        options = ["-T", f"-oConnectTimeout={_STRANGERS_TIMEOUT}"] if hasty else ["-T"]
        return self._capture(self._command(["true"], options), b"", 300, own_session=True)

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
        socket = self._control_socket()
        command: process.Command = ["ssh", "-F", "none", "-S", socket, "-O", order, "--", self.alias]
        return socket.exists() and not process.run(command, check=False, timeout=30).returncode

    def _control_socket(self) -> Path:
        # A socket's path can have about 100 bytes, which rules out the project's directory.
        directory = Path(f"/tmp/agentvm-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        found = directory.lstat()
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise FailedError(f"{directory} is not private to you", "remove it")
        return directory / hashlib.sha256(bytes(self.config)).hexdigest()[:20]

    def _write_config(self) -> None:
        _renew(self.config, self.stanza(self.alias, self.proxy(), self._control_socket()), 0o600)

    def _lost(self) -> UnreachableError:
        return UnreachableError(f"the connection to {self.alias} was lost", "see `agentvm status`")

    def _obstacle(self, result: process.Result) -> Obstacle | None:
        """None can be in the way of a machine that has answered, or whose gateway has."""
        answered = _DENIED in result.stderr or _UNKNOWN_KEY in result.stderr
        return None if self._jump or answered else self._host.ssh_obstacle(self._machine)

    def _unreachable(self, result: process.Result, obstacle: Obstacle | None = None) -> UnreachableError:
        silent = f"{self.alias} does not answer SSH at {self._machine.address}"
        if obstacle:
            return UnreachableError(f"{silent}: {obstacle.cause}", obstacle.fix)
        roster, hint = f"stacks/{self._stack.roster_file.name}", self._host.console_hint(self._machine)
        if self._stack.joined and _DENIED in result.stderr:
            return UnreachableError(
                f"{self.alias} does not take this computer's key",
                f"push {roster}, pull it on the computer that made the stack, and run `agentvm up` there",
            )
        if _UNKNOWN_KEY in result.stderr and self._stack.roster_file.exists():
            hint = f"if another computer has made it anew, pull {roster}; otherwise {hint}"
        elif not self._jump and self._host.is_shareable:
            hint = f"if network.workstations has changed, run `agentvm workstation add`; otherwise {hint}"
        return UnreachableError(f"{silent}: {tail(result.stderr) or 'no reply'}", hint)


def disconnect(stack: StackFiles, host: Host, machine: Machine) -> None:
    """End the shared connections to a machine that has gone off, which would otherwise hang on."""
    for user, purpose in ((ADMIN, ""), (DEV, ""), (ADMIN, _JUMP)):
        Ssh(stack, host, machine, user, purpose=purpose).close()


def _renew(path: Path, text: str, mode: int) -> None:
    if not path.exists() or path.read_bytes() != text.encode():
        files.write(path, text, mode)


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
