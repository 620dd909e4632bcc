"""Listing each place to which a guest can send data that somebody else can then read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from agentvm.agents.providers import PROVIDERS
from agentvm.policy.access import Facts, GuestFacts, during_setup_of
from agentvm.spec import names, registries
from agentvm.spec.services import READING_METHODS

CAVEAT = "A request that only reads can still carry a little data in its URL, to the host that it is sent to."

Kind = Literal["internet", "name", "upload", "fetcher", "ssh", "api", "service", "hole"]


@dataclass(frozen=True)
class Outlet:
    guest: str
    to: str
    kind: Kind
    why: str
    setup: str | None = None  # The repository, if the outlet is open only during its set-up.


def outlets(facts: Facts | None, name: str) -> list[Outlet]:
    """Return the named guest's outlets. There are none if the stack or the guest does not exist."""
    if not facts or not (guest := facts.guests.get(name)):
        return []
    found = _direct(guest, facts) if guest.firewall else _relayed(guest, facts)
    return [Outlet(name, *each) for each in found]


def setup_outlets(facts: Facts, name: str) -> list[Outlet]:
    """Return the outlets that the guest has only during a repository's set-up."""
    lasting = {(outlet.to, outlet.kind) for outlet in outlets(facts, name)}
    return [
        replace(outlet, why=f"{during_setup_of(repo)}: {outlet.why.replace('`allow`', '`setup_allow`')}", setup=repo)
        for repo, widened in facts.during_setups(name).items()
        for outlet in outlets(widened, name)
        if (outlet.to, outlet.kind) not in lasting
    ]


def _direct(guest: GuestFacts, facts: Facts) -> Iterator[tuple[str, Kind, str]]:
    if guest.egress != "none":
        yield "every public address", "internet", "without the gateway, HTTPS and DNS are not filtered by name"
        if facts.forges:
            yield "the forges' addresses tcp/22", "ssh", "git over SSH can push to any account"


def _relayed(guest: GuestFacts, facts: Facts) -> Iterator[tuple[str, Kind, str]]:
    def reaches(host: str) -> bool:
        return guest.egress == "internet" or bool(names.entries_allowing(guest.names, host))

    read_only = registries.preset_by_host() if facts.read_only else {}
    opened = registries.hosts_of(guest.upload)
    if guest.egress == "internet":
        yield "every public name", "internet", "`egress` is internet, and only registries are read-only"
    for host in guest.names:
        if any(host in names.presets()[provider] for provider in PROVIDERS):
            yield host, "name", "it accepts any account, and the gateway never reads a subscription's traffic"
        elif host not in read_only:
            yield host, "name", "it is under `allow`, and is relayed unread"
    for host in filter(reaches, read_only):
        if host in opened:
            yield host, "upload", "its registry is under `upload`"
        elif host in registries.by_preset()[read_only[host]].fetches:
            yield host, "fetcher", "it is read-only, but fetches from a server that the request names"
    for forge in filter(reaches, facts.forge_names if facts.forges else ()):
        yield f"{forge} tcp/22", "ssh", "git over SSH can push to any account"
    for provider in (PROVIDERS[name] for name in guest.api_key):
        yield provider.host + provider.paths[0], "api", "prompts go to the model, under your own key alone"
    for name, service in guest.services.items():
        if service.host and (writes := [each for each in service.allowed_methods if each not in READING_METHODS]):
            for path in service.paths or ():
                yield service.host + path, "service", f"the service {name} allows {', '.join(writes)}"
    for hole in guest.holes:
        yield hole.replace(":", " tcp/"), "hole", "it is under `holes`, and may pass on what it is sent"
