"""One line of [OPTIONS]."""

import re

from agentvm.policy.evaluator import names
from agentvm.policy.evaluator.rules import LOG_LEVELS
from agentvm.policy.evaluator.source import SPACE, Line, RefusedError, quoted

_SWITCH = ("0|1", "0 or 1")
_POLICY = ("ACCEPT|DROP|REJECT", "ACCEPT, DROP or REJECT")

# For each option, the pattern of its value and that pattern in words.
_GRAMMAR = {
    "guest": {
        **dict.fromkeys(("enable", "dhcp", "ndp", "radv", "macfilter", "ipfilter", "ips"), _SWITCH),
        **dict.fromkeys(("policy_in", "policy_out"), _POLICY),
        **dict.fromkeys(("log_level_in", "log_level_out"), (f"{LOG_LEVELS}|", "a log level, such as info")),
        "ips_queues": ("[0-9]+(:[0-9]+)?", "a number or FIRST:LAST"),
        "layer2_protocols": (r"\S+", "names with commas and no spaces"),
    },
    "cluster": {
        "enable": ("[0-9]+", "0 or 1"),
        "ebtables": _SWITCH,
        **dict.fromkeys(("policy_in", "policy_out", "policy_forward"), _POLICY),
        "log_ratelimit": (r"\S+", "enable=1,rate=1/second,burst=5"),
    },
}


def parse_option(line: Line) -> tuple[str, str]:
    written, colon, value = line.raw.partition(":")
    name, value = written.lower(), value.strip(SPACE)
    if not colon or name not in _GRAMMAR[line.file] or (name == "log_ratelimit" and written != name):
        raise RefusedError(f"there is no option {quoted(written)}", "write `name: value`, with a name that it knows")
    pattern, words = _GRAMMAR[line.file][name]
    if not re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
        raise RefusedError(f"`{name}` cannot be {quoted(value)}", f"write {words}")
    if name == "layer2_protocols":
        for protocol in ethertype_list(value):
            if protocol not in names.ethertypes():
                raise RefusedError(f"it knows no ethertype {quoted(protocol)}", "write ARP: IP needs no entry")
    return name, value.upper() if name.startswith("policy_") else value


def ethertype_list(value: str) -> list[str]:
    value = value.rstrip(",")
    return value.split(",") if value else []


def meant_option(line: Line) -> str | None:
    """The option that a refused line was meant to set."""
    name = line.raw.partition(":")[0].strip(SPACE).lower()
    return name if name in _GRAMMAR[line.file] else None
