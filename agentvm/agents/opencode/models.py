"""Decides which provider a run of OpenCode uses, and which of its models."""

from collections.abc import Collection
from dataclasses import dataclass

from agentvm.agents.agent import GuestView
from agentvm.agents.opencode.settings import PROVIDERS

OWN = "own"


@dataclass(frozen=True)
class Choice:
    provider: str | None  # None leaves it to any key among the guest's own variables.
    model: str | None  # None is the provider's default.


def choose(guest: GuestView, model: str | None, passed: Collection[str]) -> Choice:
    """`model` is PROVIDER/NAME, or else the name of a model of the default provider, which may have slashes too."""
    default = _default_provider(guest, passed)
    if not model:
        return Choice(default, None)
    if guest.own_model and model == guest.own_model.name:
        return Choice(OWN, model)
    prefix, _, name = model.partition("/")
    if name and (prefix == OWN or _names_provider(guest, prefix, passed)):
        return Choice(prefix, name)
    return Choice(default or PROVIDERS[0].name, model)


def _default_provider(guest: GuestView, passed: Collection[str]) -> str | None:
    return OWN if guest.own_model else next(iter(_with_keys(guest, passed)), None)


def _names_provider(guest: GuestView, prefix: str, passed: Collection[str]) -> bool:
    # An owner's server may well have an `openai/gpt-oss-20b`.
    known = _with_keys(guest, passed) if guest.own_model else [provider.name for provider in PROVIDERS]
    return prefix in known


def _with_keys(guest: GuestView, passed: Collection[str]) -> list[str]:
    given = [provider.name for provider in PROVIDERS if provider.variable in passed]
    return given + [provider.name for provider in PROVIDERS if provider.name in guest.keys]
