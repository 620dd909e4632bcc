"""Asking the gateway's relay, from a guest, which providers' keys it would add."""

from collections.abc import Callable, Collection

from agentvm.agents.providers import PROVIDERS
from agentvm.policy.relays import relayed_urls


def faults(output_of: Callable[[str], str], declared: Collection[str]) -> list[str]:
    """Rehearse a call of each provider. The gateway answers that itself, so nothing is sent on, spent or logged."""
    found = []
    for name, url in zip(PROVIDERS, relayed_urls(PROVIDERS).values(), strict=True):
        verdict = output_of(
            "curl --disable --silent --noproxy '*' --max-time 30 --output /dev/null --data '' "
            f"--header 'Agentvm-Rehearsal: api' --write-out '%header{{agentvm-verdict}}' {url}"
        )
        if verdict != (wanted := "allowed" if name in declared else "not-granted"):
            found.append(f"the relay's verdict on a call of {name} is {verdict[:40] or 'missing'!a}, not {wanted!a}")
    return found
