"""Asking the user for a Proxmox node's endpoint, token and network, and parsing the answers."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Address
from typing import Any, TypeVar

import typer
from pydantic import TypeAdapter, ValidationError

from agentvm.engine.cli import TOKEN_VARIABLE
from agentvm.errors import InputError
from agentvm.hosts.proxmox.access import privileges
from agentvm.hosts.proxmox.discovery.attachments import UNTAGGED
from agentvm.hosts.proxmox.discovery.proposal import NO_JUMP
from agentvm.hosts.proxmox.discovery.questions import Answers, Question
from agentvm.operations import consent
from agentvm.spec import values
from agentvm.text import printable

T = TypeVar("T")

_FLAG_TYPES: dict[str, Any] = {
    "--bridge": values.BridgeName,
    "--vlan": values.VlanId,
    "--subnet": values.Subnet,
    "--router": values.Address,
    "--jump": values.JumpHost,
    "--workstation": values.Words[values.Range],
    "--template-address": values.Address,
    "--gateway-address": values.Address,
    "--disks": values.HostName,
    "--files": values.HostName,
}
_VALUE_FOR_NONE = {"--vlan": UNTAGGED, "--jump": NO_JUMP}  # These flags accept the word `none`.


class TerminalAnswers(Answers):
    """Answers that come from flags, or else from questions on the terminal."""

    def __init__(self, flags: Mapping[str, str | None]) -> None:
        super().__init__({flag: _parse_answer(flag, text) for flag, text in flags.items() if text is not None})

    def ask(self, question: Question) -> Any:
        if not consent.has_terminal():
            return super().ask(question)

        def parse(text: str) -> Any:
            question.check(answer := _parse_answer(question.flag, text))
            return answer

        print(printable(f"\n{question.explanation()}{'' if question.choices else '.'}"))
        default = None if question.default is None else str(question.default or "none")
        return _prompt_until_valid(f"{question.prompt} ({question.flag})", parse, default)


def ask_endpoint(given: str | None) -> str:
    if given:
        return parse_endpoint(given)
    if not consent.has_terminal():
        raise InputError("there is no terminal to ask for the endpoint", "pass --endpoint https://ADDRESS:8006")
    return _prompt_until_valid("Address of Proxmox's web interface", parse_endpoint)


def parse_endpoint(pasted: str) -> str:
    """Return the Proxmox API endpoint, given the URL of any page of its web interface as pasted from a browser."""
    text = pasted.strip().strip("\"'`<>").strip()
    with suppress(ValueError):
        text = f"[{IPv6Address(text)}]"
    return str(parse_value("the endpoint", values.Endpoint, text))


def ask_token(stored: str | None = None) -> str:
    """Read the API token from a prompt or from standard input. An empty answer keeps the `stored` token."""
    if sys.stdin.isatty():
        question = "API token (not shown" + ("; Enter keeps the stored one)" if stored else ")")
        answer = str(typer.prompt(question, default=stored or None, hide_input=True, show_default=False, err=True))
    else:
        answer = sys.stdin.readline()
    if not (secret := answer.strip() or stored):
        raise InputError("there is no API token", f"set {TOKEN_VARIABLE}, or send it on standard input")
    # Proxmox's `pveum` prints the token's name and secret separately. If only the secret was pasted, add the name.
    return secret if "!" in secret else f"{privileges.USER}!{privileges.TOKEN_NAME}={secret}"


def parse_value(label: str, spec_type: Any, text: str) -> Any:
    """Validate `text` as `spec_type`, the type of a stack file setting, so that flags accept what that file accepts."""
    try:
        return TypeAdapter(spec_type).validate_python(text)
    except ValidationError as failure:
        error = failure.errors()[0]["ctx"]["error"]
        raise InputError(f"{label}: {error.cause}", error.fix) from None


def _parse_answer(flag: str, text: str) -> Any:
    if flag in _VALUE_FOR_NONE and text.strip().lower() == "none":
        return _VALUE_FOR_NONE[flag]
    if not text.strip(", \t"):
        raise InputError(f"{flag}: has no value", f"write a value after {flag}")
    if flag == "--subnet":
        with suppress(ValueError):  # Accept a host's address with a prefix, as Proxmox and `ip address` show it.
            text = str(IPv4Network(text.strip(), strict=False))
    return parse_value(flag, _FLAG_TYPES[flag], text)


def _prompt_until_valid(prompt: str, parse: Callable[[str], T], default: str | None = None) -> T:
    """Repeat the prompt until the answer parses, so that a typo does not make the user enter everything again."""
    while True:
        try:
            return parse(typer.prompt(prompt, default=default))
        except InputError as error:
            print(printable(str(error)))
