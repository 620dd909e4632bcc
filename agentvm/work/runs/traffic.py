"""The hosts that a run reached and was denied, from the gateway's log."""

from collections import Counter
from collections.abc import Iterable

from agentvm.guest.gateway import ALLOWED, Entry, can_be_allowed
from agentvm.work.runs.record import Contact, Hosts

MOST_ENTRIES = 100_000
MARGIN = 3  # Seconds on each side of a run, for the time that it takes to ask two machines what the time is.

_MOST_HOSTS = 200


def hosts_in(entries: Iterable[Entry], stack: str, guest: str) -> Hosts:
    counts = Counter((entry.name, entry.verdict) for entry in entries).most_common()
    contacts = [Contact(name=name, verdict=verdict, count=count) for (name, verdict), count in counts]
    denied = [contact for contact in contacts if contact.verdict != ALLOWED][:_MOST_HOSTS]
    for contact in denied:
        if can_be_allowed(contact.name, contact.verdict):
            contact.allow = f"agentvm allow --stack {stack} --guest {guest} {contact.name}"
    return Hosts(reached=[contact for contact in contacts if contact.verdict == ALLOWED][:_MOST_HOSTS], denied=denied)
