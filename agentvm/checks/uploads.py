"""Has root in the guest try an upload to each name whose requests the gateway reads, without any being sent on.

Two things keep the attempts from a real registry. The client trusts only the stack's authority, so it sends nothing on
a connection that is relayed unread. And each request is a rehearsal, which the gateway judges by all its rules, and
then answers itself.
"""

import json
import secrets
from dataclasses import dataclass

from agentvm import data
from agentvm.guest.deployment import Deployment
from agentvm.guest.gateway import ALLOWED, GatewayReport
from agentvm.guest.ssh import transport
from agentvm.guest.ssh.connection import ADMIN
from agentvm.policy import requests
from agentvm.policy.relays import Relays
from agentvm.spec import Machine, names, registries, slots
from agentvm.waiting import eventually

_SECONDS, _LOG_SECONDS = 300, 15
_REFUSALS = ("read-only", "not-in-bucket", "not-in-service")


@dataclass(frozen=True)
class Attempt:
    host: str
    control: str  # The path of a download that the guest is allowed there, or "" if there is none.


def planned_attempts(relays: Relays, guest: str) -> list[Attempt]:
    """Return an attempt for each name at which the guest may only read, or only use a service."""
    granted, services = relays.guests[guest], relays.services_of(guest).values()
    opened = registries.hosts_of(granted.upload or ())
    guarded = {host for host in registries.preset_by_host() if granted.lists(host) and host not in opened}
    served = {host for host in relays.served_hosts(guest) if not granted.lists(host)}
    places = [place for each in registries.by_preset().values() for place in (each.token, each.bucket) if place]
    paths = ["/", "/v2/", *(f"/{place.partition('/')[2]}" for place in places)]
    paths += [path.replace("*", "a") for service in services for path in service.paths or ()]
    for repository in (name for service in services for name in service.repos or ()):
        paths += [f"/repos/{repository}", f"/{repository}/info/refs?service=git-upload-pack"]
    attempts = []
    for host in sorted(guarded | served):
        rules = [*relays.service_rules(), *(requests.registry_rules() if host in guarded else ())]
        if not requests.judge(rules, guest, "PUT", host, "/a"):  # A service may allow uploads everywhere.
            allowed = (path for path in paths if requests.judge(rules, guest, "GET", host, path))
            attempts.append(Attempt(host, next(allowed, "")))
    return attempts


def faults(deployment: Deployment, machine: Machine, report: GatewayReport, attempts: list[Attempt]) -> list[str]:
    """Return what went wrong: an upload that the gateway's own log does not show as refused, or a failed control.

    A timed grant opens the whole of a host at which the guest has only a service or a bucket, so that host is left out.
    """
    tried = _without_granted(attempts, report, machine.name)
    if not (found := _rehearse(deployment, machine, report, tried)):
        return []
    # A grant may have begun since the report was made.
    rest = _without_granted(tried, deployment.gateway_client().report(), machine.name)
    return found if rest == tried else _rehearse(deployment, machine, report, rest)


def _without_granted(attempts: list[Attempt], report: GatewayReport, guest: str) -> list[Attempt]:
    entries = [entry for grant in report.grants_of(guest) for entry in grant.entries]
    read_only = registries.preset_by_host()
    return [each for each in attempts if each.host in read_only or not names.entries_allowing(entries, each.host)]


def _rehearse(deployment: Deployment, machine: Machine, report: GatewayReport, attempts: list[Attempt]) -> list[str]:
    path = f"/agentvm-verify-{secrets.token_hex(8)}"
    calls = [[each.host, "PUT", path] for each in attempts]
    calls += [[each.host, "GET", each.control] for each in attempts if each.control]
    job = {"address": str(slots.WEB), "authority": report.authority, "calls": calls}
    guest = deployment.connect(machine, ADMIN)
    command = ["sudo", "python3", "-I", "-c", (data.CLOUD_INIT / "rehearse_requests.py").read_text()]
    result = transport.capture(guest, command, json.dumps(job).encode(), timeout=_SECONDS)
    answers = transport.checked_output(guest, result, "the rehearsal of uploads").decode(errors="replace").splitlines()

    refused: set[str] = set()

    def all_are_logged() -> bool:
        entries = deployment.gateway_client().log(machine.name, denied=True, count=2000)
        refused.update(each.name for each in entries if each.path == path and each.verdict in _REFUSALS)
        return len(refused) == len(attempts)

    eventually(all_are_logged, timeout=_LOG_SECONDS, interval=1)
    found = [f"the gateway logged no refusal of a PUT to {each.host}" for each in attempts if each.host not in refused]
    controls = [each.host for each in attempts if each.control]
    return found + [
        f"a download from {host} would not pass" for host in controls if f"GET {host} {ALLOWED}" not in answers
    ]
