"""The MCP servers that a stack declares for a guest."""

import re
import shlex
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, WithJsonSchema, model_validator

from agentvm.secret_patterns import identify_by_content
from agentvm.spec import names, work
from agentvm.spec import values as v

MAX_SERVERS = 32
MAX_TEXT = 4000

_SERVER_FIX = "write `{command: [npx, PACKAGE]}` or `{url: https://HOST/PATH}`"
_SECRET_FIX = "give the guest that variable under `secrets`, and write ${NAME} here"
_URL = r"https?://([A-Za-z0-9_.-]{1,253}|\[::1\])(:[1-9][0-9]{0,4})?([/?][!-~]*)?"
_SHELL_SYNTAX = ("&&", "||", "|", ";", "&", "<", ">")
_WORDS = WithJsonSchema({"type": ["array", "string", "number", "boolean"]})


def _read_text(value: object) -> str:
    text = "" if value is None else v.read_verbatim(value)
    if len(text) > MAX_TEXT or not text.isprintable():
        raise v.BadValueError(f"is not one line of up to {MAX_TEXT} characters", "put it in a file that `home` copies")
    if identify_by_content(text.encode()):
        raise v.BadValueError("has a secret, written in plain text", _SECRET_FIX)
    return text


def _read_words(value: object) -> tuple[str, ...]:
    """Read a list of arguments, or one string that is split as a shell would split it."""
    if not isinstance(value, list | tuple):
        line = _read_text(value)
        try:
            value = shlex.split(line)
        except ValueError:
            raise v.BadValueError("has an unclosed quote", "write a list, with one entry for each argument") from None
        if any(word in _SHELL_SYNTAX for word in value):
            raise v.BadValueError("has shell syntax, and no shell runs it", 'write it like [sh, -c, "..."]')
    if len(value) > v.MAX_LIST_ENTRIES:
        raise v.BadValueError(f"has {len(value)} arguments", f"keep it to {v.MAX_LIST_ENTRIES}")
    return tuple(map(_read_text, value))


def _read_url(value: object) -> str:
    if not (found := re.fullmatch(_URL, text := _read_text(value).strip())) or int((found[2] or ":0")[1:]) > 65535:
        raise v.BadValueError(
            f"{v.quote(text)} is not a server's URL", "write https://HOST/PATH, with no password or variable in HOST"
        )
    return text


def _read_pairs(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or len(value) > v.MAX_LIST_ENTRIES:
        raise v.BadValueError(
            f"is not a set of up to {v.MAX_LIST_ENTRIES} names and values", "indent `NAME: value` lines under it"
        )
    return {str(name): _read_text(text) for name, text in value.items()}


def _check_names(pattern: str, what: str) -> AfterValidator:
    def check(pairs: dict[str, str]) -> dict[str, str]:
        for name, text in pairs.items():
            # Pulumi drops an input whose name starts with two underscores.
            if not re.fullmatch(pattern, name, re.ASCII) or name.startswith("__"):
                raise v.BadValueError(f"{v.quote(name)} cannot name {what}", "write `NAME: value`")
            if (name in work.CREDENTIALS or name.lower() == "authorization") and "${" not in text:
                raise v.BadValueError(f"{name} is a secret, written in plain text", _SECRET_FIX)
        return pairs

    return AfterValidator(check)


_Words = Annotated[tuple[str, ...], BeforeValidator(_read_words), _WORDS]
_Pairs = Annotated[dict[str, str], BeforeValidator(_read_pairs)]


class McpServer(BaseModel, frozen=True, extra="forbid"):
    """A program to start, or a URL to connect to. An entry of Claude Code's .mcp.json is accepted as it is."""

    command: _Words = Field((), description="The program and its arguments. It runs in the guest, as `dev`.")
    args: _Words = Field((), description="More arguments, as in .mcp.json.")
    env: Annotated[_Pairs, _check_names(r"[A-Za-z_]\w{0,99}", "a variable")] = Field(
        default_factory=dict, description="Variables for the program. ${NAME} stands for a variable of the guest."
    )
    url: Annotated[str, BeforeValidator(_read_url)] | None = Field(
        None, description="The address of a remote server. The guest has to be allowed to reach it."
    )
    headers: Annotated[_Pairs, _check_names(r"[\w-]{1,100}", "a header")] = Field(
        default_factory=dict, description="HTTP headers for the URL. ${NAME} stands for a variable of the guest."
    )
    type: v.Choice[Literal["stdio", "http", "sse"]] | None = Field(
        None, description="The transport. Default: `stdio` for a command, and `http` for a URL."
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise v.BadValueError("is not a set of keys", _SERVER_FIX)
        if unknown := value.keys() - cls.model_fields.keys():
            raise v.BadValueError(f"{v.quote(min(unknown))} is not a key", f"use {', '.join(cls.model_fields)}")
        return {key: entry for key, entry in value.items() if entry not in (None, "")}

    @model_validator(mode="after")
    def _check_kind(self) -> "McpServer":
        if bool(self.command and self.command[0]) == bool(self.url):
            raise v.BadValueError("needs either `command` or `url`", _SERVER_FIX)
        kind, others = ("url", ("command", "args", "env")) if self.url else ("command", ("headers",))
        if key := next((key for key in others if getattr(self, key)), None):
            raise v.BadValueError(f"`{key}` has no effect with `{kind}`", "remove it")
        if self.type and (self.type == "stdio") == bool(self.url):
            raise v.BadValueError(f"`type: {self.type}` does not go with `{kind}`", "remove `type`")
        return self

    @property
    def arguments(self) -> list[str]:
        """The whole command line, starting with the program."""
        return [*self.command, *self.args]

    def describe(self) -> str:
        return self.url or shlex.join(self.arguments)


def _read_servers(value: object) -> object:
    if not isinstance(value, dict):
        raise v.BadValueError("is not a set of servers", "indent `NAME: {command: [...]}` lines under it")
    if len(value) > MAX_SERVERS:
        raise v.BadValueError(f"has {len(value)} servers", f"keep it to {MAX_SERVERS}")
    if "mcpServers" in value:
        raise v.BadValueError("has the `mcpServers` line of a .mcp.json", "put the servers directly under `mcp`")
    for name in value:
        if not re.fullmatch(r"(?!.*__)[A-Za-z0-9][\w-]{0,39}", str(name), re.ASCII):
            raise v.BadValueError(f"{v.quote(name)} cannot name a server", "use up to 40 letters, digits and hyphens")
    return value


Servers = Annotated[dict[str, McpServer], BeforeValidator(_read_servers)]


def _as_address(host: str) -> IPv4Address | None:
    try:
        return IPv4Address(host)
    except ValueError:
        return None


def require_reachable(
    url: str, *, egress: str, allow: tuple[str, ...], holes: tuple[str, ...], has_gateway: bool
) -> None:
    """Raise unless a guest with these keys can reach the URL. Declaring a server never opens the network."""
    parts = urlsplit(url)
    host, port = (parts.hostname or "").removesuffix("."), parts.port or {"http": 80, "https": 443}[parts.scheme]
    address = _as_address(host)
    if host in ("localhost", "::1") or (address and address.is_loopback) or f"{host}:{port}" in holes:
        return
    if egress == "none":
        raise v.BadValueError(f"{host} cannot be reached under `egress: none`", "remove the server, or change `egress`")
    if address and (has_gateway or not address.is_global):
        needs = "" if has_gateway else ", which needs `topology: isolated`"
        raise v.BadValueError(f"the guest cannot reach {host}", f'add "{host}:{port}" to its `holes`{needs}')
    if port not in ((80, 443) if has_gateway else (443,)):
        raise v.BadValueError(f"the guest cannot reach names on port {port}", "use an https:// URL on port 443")
    if egress == "allowlist" and not names.entries_allowing(allow, host):
        raise v.BadValueError(f"{host} is not on the guest's list", f"add {host} to its `allow`, or remove the server")
