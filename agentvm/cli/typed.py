"""What a user types about a node: an address, or the token."""

import sys
from typing import Any

import typer
from pydantic import TypeAdapter, ValidationError

from agentvm.errors import InputError


def value(what: str, kind: Any, text: str) -> Any:
    """`kind` is one of the spec's, so that an option takes what the stack's key does."""
    try:
        return TypeAdapter(kind).validate_python(text)
    except ValidationError as failure:
        error = failure.errors()[0]["ctx"]["error"]
        raise InputError(f"{what}: {error.cause}", error.fix) from None


def token(kept: str | None = None) -> str:
    """From a prompt, or from standard input. `kept` stands where nothing is typed."""
    from agentvm.engine.cli import TOKEN_VARIABLE
    from agentvm.hosts.proxmox import privileges

    if sys.stdin.isatty():
        question = "API token (not shown" + ("; Enter keeps the stored one)" if kept else ")")
        answer = str(typer.prompt(question, default=kept or None, hide_input=True, show_default=False, err=True))
    else:
        answer = sys.stdin.readline()
    if not (secret := answer.strip() or kept):
        raise InputError("there is no API token", f"set {TOKEN_VARIABLE}, or send it on standard input")
    # `pveum` prints the secret apart from the token's name.
    return secret if "!" in secret else f"{privileges.USER}!{privileges.TOKEN_NAME}={secret}"
