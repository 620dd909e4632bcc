"""Which of a stack's keys use which secrets, and so which secrets each machine holds in its memory."""

from collections.abc import Iterator
from typing import NamedTuple

from agentvm.spec.machine import GATEWAY
from agentvm.spec.secrets import Wanted
from agentvm.spec.stack import Stack


class Use(NamedTuple):
    secret: str
    key: str
    machine: str | None  # The machine that holds the secret, or None if only the workstation reads it.


def uses(stack: Stack) -> Iterator[Use]:
    for name, guest in stack.guests.items():
        for provider in stack.keys_of(name):
            yield Use(provider.secret, f"guests.{name}.api_key", GATEWAY)
        for service in guest.services:
            yield Use(stack.services[service].secret, f"services.{service}.secret", GATEWAY)
        for variable, secret in guest.secrets.items():
            yield Use(secret, f"guests.{name}.secrets.{variable}", name)
    if stack.runs.webhook:
        yield Use(stack.runs.webhook, "runs.webhook", None)


def needed_by(stack: Stack, machine: str) -> Wanted:
    wanted: dict[str, str] = {}
    for use in uses(stack):
        if use.machine == machine:
            wanted.setdefault(use.secret, use.key)
    return wanted
