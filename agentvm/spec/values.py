"""Pydantic types for single values, which accept the various ways in which people type them.

Apart from scripts, no parsed value can contain a line break or shell syntax. So a value cannot inject
a line into a Proxmox firewall (.fw) file, a cloud-init file or a command.
"""

import re
from collections.abc import Callable
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, ip_address
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, WithJsonSchema

from agentvm.spec import schema_parts

MAX_LIST_ENTRIES = 256
MIB_PER_GIB = 1024

T = TypeVar("T")

# Matches an API token or its secret part, a private key, or a URL with a password or a signature.
_SECRET = re.compile(
    r"@\S*!|[0-9a-f]{8}(-[0-9a-f]{4}){3}-|PRIVATE KEY|sk-(ant|proj|svcacct|admin)-|T3BlbkFJ|://\S*[@?]"
)


class BadValueError(ValueError):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


def looks_secret(text: str) -> bool:
    return bool(_SECRET.search(text[:1000]))


def quote(value: object) -> str:
    """Quote a value for an error message, on one short line. A value that looks like a secret is left out."""
    text = repr(value)
    if looks_secret(text):
        return "this value"
    return text if len(text) <= 60 else f"{text[:57]}..."


def scalar_text(value: object) -> str:
    """Convert a scalar to stripped text, and raise if the value is a list, a mapping or encrypted."""
    if isinstance(value, dict) and "secure" in value:
        raise BadValueError("is encrypted, and only a secret can be", "set it again without --secret")
    if isinstance(value, dict | list | tuple):
        raise BadValueError(f"{quote(value)} is more than one value", "write a single value")
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # Pulumi carries every number as a float.
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def must_match(pattern: str, what: str, fix: str) -> BeforeValidator:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, text := scalar_text(value), re.ASCII):
            raise BadValueError(f"{quote(value)} is not {what}", fix)
        return text

    return BeforeValidator(parse, json_schema_input_type=Annotated[str, WithJsonSchema(schema_parts.text(pattern))])


def integer_between(low: int, high: int) -> BeforeValidator:
    def parse(value: object) -> int:
        # Refuse a leading zero, because YAML readers disagree on it: Pulumi reads 0210 as octal.
        if not re.fullmatch(r"(0|[1-9][0-9]{0,11})(\.0+)?", text := scalar_text(value)):
            raise BadValueError(f"{quote(value)} is not a plain whole number", f"write a number from {low} to {high}")
        if not low <= (number := int(Decimal(text))) <= high:
            raise BadValueError(f"{number} is out of range", f"write a number from {low} to {high}")
        return number

    return BeforeValidator(parse, json_schema_input_type=Annotated[int, schema_parts.integer(low, high)])


def format_size(mib: int) -> str:
    return f"{mib}MiB" if mib % MIB_PER_GIB else f"{mib // MIB_PER_GIB}GiB"


def _size_reader(low: int, high: int, step: int) -> Callable[[object], int]:
    """Return a function that parses a size into MiB. G, GB and GiB all mean 1024 MiB, as in Proxmox and QEMU."""

    def parse(value: object) -> int:
        found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?)\s*(?:([mgt])(?:i?b|i)?)?", scalar_text(value).lower())
        if not found:
            raise BadValueError(f"{quote(value)} is not a size", "write a number and a unit, such as 8GiB")
        number, unit = found.groups()
        if not unit:
            raise BadValueError(f"{number} has no unit, so it is ambiguous", f"write {number}GiB or {number}MiB")
        mib = Decimal(number) * 1024 ** "mgt".index(unit)
        if mib % step or not low <= mib <= high:
            raise BadValueError(
                f"{quote(value)} is not an allowed size",
                f"write a multiple of {format_size(step)} from {format_size(low)} to {format_size(high)}",
            )
        return int(mib)

    return parse


def read_address(value: object) -> IPv4Address:
    try:
        address = IPv4Address(scalar_text(value).removesuffix("/32"))
    except ValueError:
        raise BadValueError(
            f"{quote(value)} is not an IPv4 address", "write four numbers and no prefix, as in 192.168.1.20"
        ) from None
    if address.is_unspecified or address.is_loopback or address.is_multicast or address.is_reserved:
        raise BadValueError(f"{address} cannot be a machine's address on a network", "write its LAN address")
    return address


def _read_range(value: object) -> IPv4Network:
    try:
        interface = IPv4Interface(scalar_text(value))
    except ValueError:
        raise BadValueError(
            f"{quote(value)} is not an IPv4 address or range", "write it like 192.168.1.20 or 192.168.1.0/24"
        ) from None
    network = interface.network
    if interface.ip != network.network_address:
        raise BadValueError(
            f"{interface} could mean one address or its whole network", f"write {interface.ip} or {network}"
        )
    if network.prefixlen == 0 or interface.ip.is_unspecified:
        raise BadValueError(f"{network} stands for every address", "name the addresses that you mean")
    return network


def _read_subnet(value: object) -> IPv4Network:
    network = _read_range(value)
    if not 8 <= network.prefixlen <= 29:
        raise BadValueError(f"{network} is not a subnet", "write it with its prefix, such as 192.168.1.0/24")
    return network


def _is_host(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        # Require a letter: a mistyped IP address must not pass as a name, since only addresses get blocked as local.
        return bool(re.fullmatch(r"[a-z0-9._-]{1,253}", host) and re.search(r"[a-z]", host))
    return "%" not in host


def _read_endpoint(value: object) -> str:
    """Normalize a Proxmox endpoint, which may be any URL of the web interface copied from a browser."""
    # Cut only at the web interface's `#v1:...`. Cutting at a `#` in a password would hide the `@` from the check below.
    text, *view = re.split(r"/#v\d+:", scalar_text(value), maxsplit=1)
    fix = "write the address of the web interface, such as https://192.168.1.10:8006"
    if "@" in text:
        raise BadValueError("the address has a user or a password in it", fix)
    text = re.sub(r"(?<!/)/(api2|pve-docs|pve2)(/.*)?$", "", text, flags=re.IGNORECASE)
    # A URL with a `#v1:` fragment came from a browser, so a missing port means 443 and not Proxmox's 8006.
    if view and re.fullmatch(r"https://([^:/]+|\[.+\])", text, re.IGNORECASE):
        text += ":443"
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        host, port = url.hostname or "", 8006 if url.port is None else url.port
    except ValueError:
        host, port = "", 0
    if not port or re.search(r"\s", text) or not _is_host(host):
        raise BadValueError(f"{quote(value)} is not an endpoint", fix)
    if url.scheme != "https" or url.path.lower().rstrip("/"):
        raise BadValueError(f"{quote(value)} is not where Proxmox serves its API", fix)
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _read_list(value: object) -> list[object]:
    entries = value if isinstance(value, list | tuple) else [value]
    if len(entries) > MAX_LIST_ENTRIES:
        raise BadValueError(f"the list has {len(entries)} entries", f"keep it to {MAX_LIST_ENTRIES}")
    return [entry for entry in entries if entry not in (None, "")]


def _split_words(value: object) -> list[object]:
    """Read a list, and also split its entries at commas and spaces."""
    words: list[object] = []
    for entry in _read_list(value):
        words += entry.replace(",", " ").split() if isinstance(entry, str) else [entry]
    return words


def read_verbatim(value: object) -> str:
    return value if isinstance(value, str) else scalar_text(value)


_UniqueList = Annotated[
    tuple[T, ...], BeforeValidator(_read_list), AfterValidator(lambda entries: tuple(dict.fromkeys(entries)))
]
# `Many` accepts a list or a single entry. `Words` also splits strings at commas and spaces.
Many = Annotated[_UniqueList[T], schema_parts.ListOrEntry(MAX_LIST_ENTRIES)]
Words = Annotated[_UniqueList[T], schema_parts.ListOrEntry(MAX_LIST_ENTRIES, words=True), BeforeValidator(_split_words)]
Choice = Annotated[T, BeforeValidator(lambda value: scalar_text(value).lower())]  # Case is ignored.
Switch = Choice[bool]
Script = Annotated[str, BeforeValidator(read_verbatim)]

Address = Annotated[IPv4Address, BeforeValidator(read_address), schema_parts.ADDRESS]
Range = Annotated[IPv4Network, BeforeValidator(_read_range), schema_parts.NETWORK]
Subnet = Annotated[IPv4Network, BeforeValidator(_read_subnet), schema_parts.NETWORK]
Endpoint = Annotated[str, BeforeValidator(_read_endpoint)]

Cores = Annotated[int, integer_between(1, 256)]
VmId = Annotated[int, integer_between(100, 999_999_999)]
TemplateId = Annotated[int, integer_between(100, 999_999_998)]  # The builder VM takes this VMID + 1.
VlanId = Annotated[int, integer_between(1, 4094)]
_Size = Annotated[int, PlainSerializer(format_size), schema_parts.SIZE]
Memory = Annotated[_Size, BeforeValidator(_size_reader(512, 4 * 1024**2, 1))]
Disk = Annotated[_Size, BeforeValidator(_size_reader(8 * MIB_PER_GIB, 64 * 1024**2, MIB_PER_GIB))]

HostName = Annotated[
    str, must_match(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}", "a Proxmox name", "write it as the web interface does")
]
BridgeName = Annotated[str, must_match(r"[A-Za-z][\w.-]{0,14}", "a bridge's name", "write one such as vmbr0")]
Package = Annotated[
    str, must_match(r"[a-z0-9][a-z0-9+.-]{0,98}[a-z0-9+]", "a package's name", "list one apt package per entry")
]
AgentVersion = Annotated[str, must_match(r"\d{1,4}\.\d{1,4}\.\d{1,6}", "a version", "write three numbers: 2.1.358")]
NodeVersion = Annotated[str, must_match(r"[1-9]\d(\.\d{1,3}\.\d{1,3})?", "a version of Node", "write 22, or 22.11.0")]
JumpHost = Annotated[
    str, must_match(r"(\w[\w.-]{0,63}@)?\w[\w.-]{0,252}(:[1-9]\d{0,4})?", "an SSH host", "write [user@]host[:port]")
]
Url = Annotated[
    str, must_match(r"https?://[\w.:\[\]-]+/[\w./%+~=&?:@-]{1,900}", "a file's URL", "write an https:// URL")
]
Checksum = Annotated[
    Choice[str],
    must_match(
        r"(?i)sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}",
        "a checksum",
        "write sha256: or sha512:, then the publisher's hexadecimal digest",
    ),
    WithJsonSchema(schema_parts.SCALAR),  # Keep the pattern out of the schema: editors' regexes have no (?i).
]


def _read_public_key(value: object) -> str:
    # The error never quotes the value, because the likeliest mistake is to paste the private key.
    kinds = r"(sk-)?(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d{3})(@openssh\.com)?"
    key = "" if isinstance(value, dict | list) else scalar_text(value)
    if not key.isprintable() or not re.fullmatch(kinds + r" +[A-Za-z0-9+/]{40,4096}=*( .{0,200})?", key):
        raise BadValueError("this is not one SSH public key", "paste the single line of a .pub file")
    return key


PublicKey = Annotated[str, BeforeValidator(_read_public_key)]
