"""The questions of `init --host proxmox`, put on a terminal, and the flags that answer them."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Address
from typing import Any, TypeVar

import typer

from agentvm.cli import typed
from agentvm.errors import InputError
from agentvm.hosts.proxmox.attachments import UNTAGGED
from agentvm.hosts.proxmox.discover import NO_JUMP
from agentvm.hosts.proxmox.questions import Answers, Question
from agentvm.spec import values
from agentvm.text import printable

T = TypeVar("T")

_KINDS: dict[str, Any] = {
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
_NONE = {"--vlan": UNTAGGED, "--jump": NO_JUMP}  # What the word `none` stands for.


class Dialogue(Answers):
    def __init__(self, flags: Mapping[str, str | None]) -> None:
        super().__init__({flag: _read(flag, text) for flag, text in flags.items() if text is not None})

    def ask(self, question: Question) -> Any:
        if not has_terminal():
            return super().ask(question)

        def read(text: str) -> Any:
            question.check(answer := _read(question.flag, text))
            return answer

        print(printable(f"\n{question.explanation()}{'' if question.choices else '.'}"))
        default = None if question.default is None else str(question.default or "none")
        return _until_right(f"{question.prompt} ({question.flag})", read, default)


def endpoint(given: str | None) -> str:
    if given:
        return read_endpoint(given)
    if not has_terminal():
        raise InputError("there is no terminal to ask for the endpoint", "pass --endpoint https://ADDRESS:8006")
    return _until_right("Address of Proxmox's web interface", read_endpoint)


def read_endpoint(pasted: str) -> str:
    """Take the address as a browser shows it, on any of Proxmox's pages."""
    text = pasted.strip().strip("\"'`<>").strip()
    with suppress(ValueError):
        text = f"[{IPv6Address(text)}]"
    return str(typed.value("the endpoint", values.Endpoint, text))


def has_terminal() -> bool:
    return sys.stdin.isatty()


def _read(flag: str, text: str) -> Any:
    if flag in _NONE and text.strip().lower() == "none":
        return _NONE[flag]
    if not text.strip(", \t"):
        raise InputError(f"{flag}: has no value", "give one")
    if flag == "--subnet":
        with suppress(ValueError):  # As Proxmox and `ip address` show it: an address with its prefix.
            text = str(IPv4Network(text.strip(), strict=False))
    return typed.value(flag, _KINDS[flag], text)


def _until_right(prompt: str, read: Callable[[str], T], default: str | None = None) -> T:
    """A slip of the finger must not cost the answers so far, or a token that Proxmox shows only once."""
    while True:
        try:
            return read(typer.prompt(prompt, default=default))
        except InputError as error:
            print(printable(str(error)))
