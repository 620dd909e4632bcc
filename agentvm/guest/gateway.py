"""The workstation's client for the running gateway: reads its status and log, and opens names for a time."""

import datetime
import hashlib
import json
import re
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ValidationError

from agentvm.errors import UnreachableError
from agentvm.guest.ssh.connection import Ssh
from agentvm.policy.relays import Relays, gateway_files, proxy_lists, timed_grant
from agentvm.spec import names
from agentvm.spec.values import BadValueError
from agentvm.text import tail

ALLOWED, NOT_LISTED = "allowed", "not-listed"

_GATEWAYCTL = ["sudo", "python3", "-I", "-S", "/etc/agentvm/gateway/gatewayctl.py"]
_AUTHORITY = "/etc/agentvm/certificates/ca.crt"
_ENTRY = re.compile(r"(\d{10}) ([a-z0-9-]+) ([a-z]+) ([a-z0-9_.:-]+) ([a-z-]+)(?: ([A-Z]+) ([!-~]+) ([a-z0-9.-]+))?")
_LISTED_NAME = re.compile(r"([a-z0-9_.*-]+)@([a-z0-9-]+)")  # This leaves out the holes, which have a colon.


class LogEntry(BaseModel):
    """One line of the gateway's log, which records a connection or an HTTP request."""

    time: datetime.datetime
    guest: str
    kind: str
    name: str
    verdict: str
    # These are set for a request that the gateway has read. The path has no query, since that may hold a credential.
    method: str | None = None
    path: str | None = None
    rule: str | None = None

    @classmethod
    def parse(cls, line: str) -> "LogEntry | None":
        if not (match := _ENTRY.fullmatch(line.strip())):
            return None
        fields = dict(zip(cls.model_fields, match.groups(), strict=True))
        return cls.model_validate(fields | ({"rule": None} if fields["rule"] == "-" else {}))


def can_be_allowed(name: str, verdict: str) -> bool:
    """Return whether `agentvm allow` can be suggested for this log entry.

    An untrusted guest chose the name, so reject one that `allow` would read as an option, a preset or a wildcard.
    """
    is_one_host = "." in name and not name.startswith(("*", "."))
    try:
        return verdict == NOT_LISTED and is_one_host and names.normalise_allow_entry(name) == name
    except BadValueError:
        return False


class TimedGrant(BaseModel):
    guest: str
    label: str
    entries: list[str]
    seconds: int  # How many remain.


class GatewayReport(BaseModel):
    """The configuration and services that the gateway reports as being in force."""

    files: dict[str, str]
    lists: dict[str, list[str]]
    filtering: bool
    resolving: bool
    loosened: dict[str, int]  # For each guest that may temporarily reach every public name, the seconds that remain.
    # A gateway last configured by release 0.1.0 omits the remaining fields.
    inspecting: bool = False
    failing_over: bool = False
    authority: str = ""  # The certificate of the authority whose certificates it serves.
    api_requests: dict[str, int] = {}  # Each guest's requests with the API keys in the last 24 hours.
    granted: list[TimedGrant] = []

    def faults(self, relays: Relays) -> list[str]:
        """List the differences between the running gateway and `relays`, the configuration that the stack declares."""
        faults = [] if self.filtering else ["the gateway's packet filter is not the declared one"]
        faults += [] if self.resolving else ["the gateway's resolver is not running"]
        faults += [] if self.inspecting else ["the gateway's check of API requests is not running"]
        faults += [] if self.failing_over else ["the gateway's relay to a name's other addresses is not running"]
        faults += [] if self.lists else ["the gateway's proxy is not running"]
        for name, wanted in proxy_lists(relays).items() if self.lists else ():
            actual = self.lists.get(name, [])
            faults += [f"the gateway's {name} has an unexpected `{entry}`" for entry in actual if entry not in wanted]
            faults += [f"the gateway's {name} lacks `{entry}`" for entry in wanted if entry not in actual]
        digests = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in gateway_files(relays).items()}
        changed = sorted(name for name in digests | self.files if digests.get(name) != self.files.get(name))
        return faults + [f"the gateway's {name} is not the declared one" for name in changed]

    def with_live_names(self, relays: Relays) -> Relays:
        """Return `relays`, with each guest's names replaced by those that the gateway allows it now."""
        entries = [*self.lists.get("exact.acl", []), *(f"*{each}" for each in self.lists.get("endings.acl", []))]
        pairs = [match.groups() for entry in entries if (match := _LISTED_NAME.fullmatch(entry))]
        guests = {
            guest: grants.model_copy(update={"names": tuple(sorted(name for name, whose in pairs if whose == guest))})
            for guest, grants in relays.guests.items()
        }
        return relays.model_copy(update={"guests": guests})

    def allows_every_name(self, guest: str) -> bool:
        return f"@{guest}" in self.lists.get("endings.acl", [])

    def exceptions(self, guest: str) -> list[str]:
        """Describe what the guest may reach only for a time."""
        opened = [("every public name", self.loosened[guest])] if self.loosened.get(guest) else []
        opened += [(f"{', '.join(each.entries)} ({each.label})", each.seconds) for each in self.grants_of(guest)]
        return [f"{what}, for another {-(-seconds // 60)} min" for what, seconds in opened]

    def grants_of(self, guest: str) -> list[TimedGrant]:
        return [each for each in self.granted if each.guest == guest]


class Gateway:
    def __init__(self, ssh: Ssh) -> None:
        self.ssh = ssh

    def report(self) -> GatewayReport:
        try:
            return GatewayReport.model_validate_json(self._run_gatewayctl("report"))
        except ValidationError:
            raise UnreachableError("the gateway's report cannot be read", "run `agentvm up`") from None

    def authority(self) -> str:
        """Return the certificate of the stack's authority, or "" if no `up` has given the gateway one."""
        self.ssh.open()
        result = self.ssh.run(["sudo", "find", "/etc/agentvm", "-path", _AUTHORITY, "-exec", "cat", "{}", "+"])
        if result.returncode:
            raise UnreachableError(
                f"the gateway's certificate cannot be read: {tail(result.stderr)}", "run `agentvm up`"
            )
        return result.stdout.decode(errors="replace")

    def loosen(self, guest: str, seconds: int) -> None:
        """Let the guest reach every public host name for this many seconds. Zero ends that access."""
        self._run_gatewayctl("open", guest, str(seconds))

    def grant(self, guest: str, label: str, entries: Sequence[str], seconds: int) -> None:
        """Add these normalized allow entries to the guest's grant with this label, and set its deadline."""
        self._run_gatewayctl("grant", guest, label, str(seconds), json.dumps(timed_grant(entries)))

    def narrow(self, guest: str, label: str, entries: Sequence[str]) -> None:
        """Leave a grant only these of its entries, until the same deadline."""
        self._run_gatewayctl("narrow", guest, label, json.dumps(timed_grant(entries)))

    def revoke(self, guest: str, label: str) -> None:
        self._run_gatewayctl("revoke", guest, label)

    def expire(self) -> None:
        """Close the connections that an expired period or grant allowed, and fit the other grants to the clock."""
        self._run_gatewayctl("expire")

    def log(
        self, guest: str | None, *, denied: bool, count: int, follow: bool = False, ago: tuple[int, int] | None = None
    ) -> Iterator[LogEntry]:
        """Return the last `count` entries, oldest first. `ago` is a (start, end) span, in seconds before now."""
        self.ssh.open()
        pattern = rf"^\d+ {guest or '[a-z0-9-]+'} [a-z]+ \S+ {f'(?!{ALLOWED})' if denied else ''}[a-z-]+( |$)"
        command = ["sudo", "journalctl", "--identifier=agentvm-proxy", "--output=cat", "--quiet", f"--grep={pattern}"]
        command += [f"--since=-{ago[0]}s", f"--until=-{ago[1]}s"] if ago else []
        command += [f"--lines={count}", "--follow" if follow else "--reverse"]
        return filter(None, map(LogEntry.parse, self.ssh.lines(command) if follow else self._read_log(command)))

    def _read_log(self, journalctl: list[str]) -> list[str]:
        result = self.ssh.run(journalctl)
        if result.returncode > 1 or (result.returncode and result.stderr):  # Status 1 with no stderr means no match.
            raise UnreachableError(f"the gateway's log cannot be read: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout.decode(errors="replace").splitlines()[::-1]

    def _run_gatewayctl(self, *arguments: str) -> bytes:
        self.ssh.open()
        result = self.ssh.run([*_GATEWAYCTL, *arguments], timeout=180)
        if result.returncode:
            raise UnreachableError(f"the gateway failed at `{arguments[0]}`: {tail(result.stderr)}", "run `agentvm up`")
        return result.stdout
