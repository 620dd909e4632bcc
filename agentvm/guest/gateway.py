"""The running gateway, as the workstation asks it."""

import datetime
import hashlib
import re
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError

from agentvm.errors import UnreachableError
from agentvm.guest.ssh.connection import Ssh
from agentvm.policy.relays import Relays, gateway_files, lists
from agentvm.spec import names
from agentvm.spec.values import BadValueError
from agentvm.text import tail

ALLOWED, NOT_LISTED = "allowed", "not-listed"

_CONTROL = ["sudo", "python3", "-I", "-S", "/etc/agentvm/gateway/gatewayctl.py"]
_ENTRY = re.compile(r"(\d{10}) ([a-z0-9-]+) ([a-z]+) ([a-z0-9_.:-]+) ([a-z-]+)")


class Entry(BaseModel):
    """One connection, or one HTTP request."""

    time: datetime.datetime
    guest: str
    kind: str
    name: str
    verdict: str

    @classmethod
    def parse(cls, line: str) -> "Entry | None":
        if not (found := _ENTRY.fullmatch(line.strip())):
            return None
        return cls.model_validate(dict(zip(cls.model_fields, found.groups(), strict=True)))


def can_be_allowed(name: str, verdict: str) -> bool:
    """The guest chose the name, so it may be an option, or a preset's name, in a host name's place."""
    try:
        return verdict == NOT_LISTED and "." in name and names.read_entry(name) == name
    except BadValueError:
        return False


class Report(BaseModel):
    files: dict[str, str]
    lists: dict[str, list[str]]
    filtering: bool
    resolving: bool
    inspecting: bool = False  # A gateway that has not had `up` since 0.1.0 does not say.
    loosened: dict[str, int]  # Seconds left, by guest.

    def faults(self, relays: Relays) -> list[str]:
        """How what is in force differs from what is declared."""
        faults = [] if self.filtering else ["the gateway's packet filter is not the declared one"]
        faults += [] if self.resolving else ["the gateway's resolver is not running"]
        faults += [] if self.inspecting else ["the gateway's check of API requests is not running"]
        faults += [] if self.lists else ["the gateway's proxy is not running"]
        for name, wanted in lists(relays).items() if self.lists else ():
            found = self.lists.get(name, [])
            faults += [f"the gateway's {name} has an unexpected `{entry}`" for entry in found if entry not in wanted]
            faults += [f"the gateway's {name} lacks `{entry}`" for entry in wanted if entry not in found]
        digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in gateway_files(relays).items()}
        changed = sorted(name for name in digests | self.files if digests.get(name) != self.files.get(name))
        return faults + [f"the gateway's {name} is not the declared one" for name in changed]

    def allows_every_name(self, guest: str) -> bool:
        return f"@{guest}" in self.lists.get("endings.acl", [])

    def exceptions(self, guest: str) -> list[str]:
        left = self.loosened.get(guest)
        return [f"every public name, for another {-(-left // 60)} min"] if left else []


class Gateway:
    def __init__(self, ssh: Ssh) -> None:
        self.ssh = ssh

    def report(self) -> Report:
        try:
            return Report.model_validate_json(self._control("report"))
        except ValidationError:
            raise UnreachableError("the gateway's report cannot be read", "run `agentvm up`") from None

    def loosen(self, guest: str, seconds: int) -> None:
        """0 ends it."""
        self._control("open", guest, str(seconds))

    def expire(self) -> None:
        """Cut the connections of every loosening that has ended."""
        self._control("expire")

    def log(
        self, guest: str | None, *, denied: bool, count: int, follow: bool = False, ago: tuple[int, int] | None = None
    ) -> Iterator[Entry]:
        """The last entries, oldest first. `ago` is a span, from so many seconds ago to so many."""
        self.ssh.open()
        pattern = rf"^\d+ {guest or '[a-z0-9-]+'} \S+ \S+ {f'(?!{ALLOWED})' if denied else ''}\S+$"
        command = ["sudo", "journalctl", "--identifier=agentvm-proxy", "--output=cat", "--quiet", f"--grep={pattern}"]
        command += [f"--since=-{ago[0]}s", f"--until=-{ago[1]}s"] if ago else []
        command += [f"--lines={count}", "--follow" if follow else "--reverse"]
        return filter(None, map(Entry.parse, self.ssh.lines(command) if follow else self._past(command)))

    def _past(self, journalctl: list[str]) -> list[str]:
        result = self.ssh.run(journalctl)
        if result.returncode > 1 or (result.returncode and result.stderr):  # A silent 1 is for no match.
            raise UnreachableError(f"the gateway's log cannot be read: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout.decode(errors="replace").splitlines()[::-1]

    def _control(self, *arguments: str) -> bytes:
        self.ssh.open()
        result = self.ssh.run([*_CONTROL, *arguments], timeout=180)
        if result.returncode:
            raise UnreachableError(f"the gateway failed at `{arguments[0]}`: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout
