"""The guardrails' part of what a guest is given."""


def guardrail_files(*, relay: str | None) -> dict[str, bytes]:
    """`relay` is where the gateway adds the API key, if this guest is granted it."""
    return {}
