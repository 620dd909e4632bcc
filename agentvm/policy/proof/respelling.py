"""Guessing how a line that Proxmox skips should have been written. `remedies` checks each guess before it is shown."""

import re
from ipaddress import ip_network

_PARAMETERS = {
    **dict.fromkeys(("d", "dst", "destination", "daddr", "to"), "dest"),
    **dict.fromkeys(("s", "src", "saddr", "from"), "source"),
    **dict.fromkeys(("port", "ports", "dports", "dst-port", "destination-port"), "dport"),
    **dict.fromkeys(("sports", "src-port", "source-port"), "sport"),
    "protocol": "p",
    "proto": "p",
    "iface": "i",
}
_ACTIONS = {"DROP": "DROP", "REJECT": "REJECT", "DENY": "DROP", "BLOCK": "DROP"}
_SWITCHES = dict.fromkeys(("true", "yes", "on"), "1") | dict.fromkeys(("false", "no", "off"), "0")
_HALVES = {"0.0.0.0/0": ["0.0.0.0/1", "128.0.0.0/1"], "::/0": ["::/1", "8000::/1"]}
_MAX_LENGTH = 1000
_MAX_RULES = 8
_PORTS_PER_RULE = 7  # iptables takes 15 ports in a list, and a range counts as two.
# A non-breaking space and the dashes that word processors and web pages put in place of a hyphen, as UTF-8 bytes.
_TYPOGRAPHY = {
    as_typed.encode().decode("latin-1"): plain for as_typed, plain in zip("\xa0\u2013\u2014", " --", strict=True)
}


def respell(raw: str) -> list[str]:
    """Return the lines to write in place of a skipped one, or none if there is no guess. A comment is kept."""
    code, mark, comment = raw.partition("#")
    if len(code) > _MAX_LENGTH:
        return []
    for as_typed, plain in _TYPOGRAPHY.items():
        code = code.replace(as_typed, plain)
    code, comment = " ".join(code.split()), (mark + comment).rstrip("\r")
    if rules := _respell_rule(code):
        return [f"{rule} {comment}".rstrip(" ") for rule in rules]
    lines = _HALVES.get(code) or _respell_header(code) or _respell_option(code)
    if re.fullmatch(
        r"[A-Za-z][\w-]+ [\d.:a-fA-F]*[.:][\d.:a-fA-F/]+", code
    ):  # An alias, which takes exactly one space.
        lines = [code]
    return [*filter(None, [comment]), *lines] if lines else []


def _respell_header(code: str) -> list[str]:
    header = re.fullmatch(r"\[ ?(option|alias|rule)(?:e?s)? ?\]", code, re.IGNORECASE)
    return [{"option": "[OPTIONS]", "alias": "[ALIASES]", "rule": "[RULES]"}[header[1].lower()]] if header else []


def _respell_option(code: str) -> list[str]:
    if not (option := re.fullmatch(r"""([A-Za-z][\w-]*) ?[:= ] ?["']?([\w, ]+)["']?""", code, re.ASCII)):
        return []
    name, value = option[1].lower().replace("-", "_"), option[2].replace(" ", "")
    return [f"{name}: {_SWITCHES.get(value.lower()) or _ACTIONS.get(value.upper(), value)}"]


def _respell_rule(code: str) -> list[str]:
    """Respell a rule that blocks. One that accepts is left alone: making it work would open something."""
    if group := re.fullmatch(r"group (\S+)(.*)", code, re.IGNORECASE):
        return [f"GROUP {group[1].lower()}{group[2]}"]
    if not (head := re.fullmatch(r"(in|out) (?:([\w-]+)\()?(\w+)\)?((?: -.*)?)", code, re.IGNORECASE)):
        return []
    direction, macro, action, rest = head.groups()
    words = re.sub(" ?, ?", ",", rest).replace("=", " ").split()
    if action.upper() not in _ACTIONS or len(words) % 2:
        return []
    action = f"{macro}({_ACTIONS[action.upper()]})" if macro else _ACTIONS[action.upper()]
    given: dict[str, list[str]] = {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name = flag.lstrip("-").lower()
        given.setdefault(_PARAMETERS.get(name, name), []).extend(value.lower().split(","))
    if given.keys() & {"dport", "sport"} and not macro:
        given.setdefault("p", ["tcp", "udp"])
    rules = [f"{direction.upper()} {action}"]
    for name, values in given.items():
        rules = [f"{rule} -{name} {value}" for rule in rules for value in _values_for_each_rule(name, values)]
        if len(rules) > _MAX_RULES:
            return []
    return rules


def _values_for_each_rule(name: str, values: list[str]) -> list[str]:
    if name in ("source", "dest"):
        networks = list(map(_without_host_bits, values))
        families = ([each for each in networks if (":" in each) == is_ipv6] for is_ipv6 in (False, True))
        return [",".join(family) for family in families if family]
    if name in ("dport", "sport"):
        ports = [re.sub(r"^(\d+)-(\d+)$", r"\1:\2", port) for port in values]
        return [",".join(ports[n : n + _PORTS_PER_RULE]) for n in range(0, len(ports), _PORTS_PER_RULE)]
    return values


def _without_host_bits(text: str) -> str:
    try:
        return str(ip_network(text, strict=False)) if "/" in text else text
    except ValueError:
        return text
