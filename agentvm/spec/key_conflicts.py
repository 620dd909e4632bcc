"""Refuses a stack that puts a provider's key or hosts to a second use.

A project may call a provider for its own purposes. That is a conflict only once the agents or the gateway use it too.
"""

from agentvm.agents import AGENTS
from agentvm.agents.providers import PROVIDERS
from agentvm.errors import InputError
from agentvm.spec import names, secret_uses, secrets
from agentvm.spec.stack import Stack


def check(stack: Stack) -> None:
    _check_secrets(stack)
    _check_services(stack)


def _check_secrets(stack: Stack) -> None:
    uses = list(secret_uses.uses(stack))
    relayed = {use.secret: use.key for use in uses if secrets.is_api_key_use(use.key)}
    for use in uses:
        if use.secret in relayed and not secrets.is_api_key_use(use.key):
            raise InputError(
                f"{use.key}: {use.secret} is also the gateway's API key, for {relayed[use.secret]}",
                "store this use's value under another name with `agentvm secret set NAME`, and write that name here",
            )


def _check_services(stack: Stack) -> None:
    in_use = {provider for name in stack.template.agents for provider in AGENTS[name].providers}
    in_use |= {provider for guest in stack.guests for provider in stack.keys_of(guest)}
    for provider in (each for each in PROVIDERS.values() if each.is_reserved or each in in_use):
        for name, service in stack.services.items():
            # The certificate authority is valid for the host and all below it.
            covered = [f".{service.host}"] if service.host else []
            if any(names.entries_allowing(covered, host) for host in names.presets()[provider.name]):
                raise InputError(
                    f"services.{name}.host: the gateway never reads a subscription's traffic to {provider.title}",
                    "remove the service; `api_key: true` gives a guest the use of an API key",
                )
