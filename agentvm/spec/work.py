"""The values that configure a run: the repository, the commit author, the prompt and the limits."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from agentvm import agents
from agentvm.agents.providers import PROVIDERS
from agentvm.spec import schema_parts
from agentvm.spec.values import BadValueError, integer_between, must_match, quote, read_verbatim, scalar_text

DEFAULT_AUTHOR = "agentvm <agentvm@invalid>"
MAX_RUN_SECONDS = 7 * 24 * 3600
MAX_PROMPT_LENGTH = 200_000
MAX_TURNS = 100_000
MAX_DOLLARS = 100_000

_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_HOST, _PATH = r"(?P<host>[a-z0-9][a-z0-9.-]{0,252})", r"(?P<path>[\w~][\w.~+%/-]{0,300})"
_USER = r"(?P<user>\w[\w.-]{0,63})@"
_URL_PATTERNS = (
    rf"(?P<scheme>https?)://{_HOST}(?::(?P<port>\d{{1,5}}))?/{_PATH}",
    rf"(?P<scheme>ssh)://(?:{_USER})?{_HOST}(?::(?P<port>\d{{1,5}}))?/{_PATH}",
    rf"{_USER}{_HOST}:/?{_PATH}",
)


@dataclass(frozen=True)
class RepoUrl:
    """The URL of a repository on a forge, validated so that no part can be read as an option or as shell syntax."""

    text: str
    scheme: str
    user: str | None
    host: str
    port: int | None
    path: str  # Stored without any `.git` suffix.

    @staticmethod
    def looks_like_url(text: str) -> bool:
        """Return whether git would treat the text as a URL rather than a path."""
        return bool(re.match(r"[^/]+:", text))

    @classmethod
    def parse(cls, text: str) -> "RepoUrl":
        if re.match(r"https?://[^/]*@|ssh://[^/]*:[^/]*@", text, re.IGNORECASE):
            raise BadValueError("the URL has a user or a password in it", "leave that to git's credential helper")
        for pattern in _URL_PATTERNS:
            if (found := re.fullmatch(pattern, text, re.ASCII | re.IGNORECASE)) and ".." not in found["path"]:
                parts = found.groupdict()
                scheme, port = parts.get("scheme", "ssh").lower(), int(parts.get("port") or 0) or None
                path = found["path"].rstrip("/").removesuffix(".git")
                return cls(text, scheme, parts.get("user"), found["host"].lower(), port, path)
        raise BadValueError(
            f"{quote(text)} is not a repository's URL", "write https://host/owner/name or git@host:owner/name"
        )

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def identity(self) -> str:
        """The host and path, which are the same for a repository's HTTPS and SSH URLs."""
        return f"{self.host}/{self.path}"


def _read_path_or_url(value: object) -> str:
    if not (text := scalar_text(value)) or not text.isprintable():
        raise BadValueError(f"{quote(value)} is neither a path nor a URL", "name a git repository")
    return RepoUrl.parse(text).text if RepoUrl.looks_like_url(text) else text


def read_duration(value: object, maximum: int = MAX_RUN_SECONDS) -> int:
    """Parse a duration such as 1h30m into seconds."""
    text = scalar_text(value).lower()
    part = r"(\d{1,6})\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
    if not re.fullmatch(f"(?:{part})+", text, re.ASCII):
        raise BadValueError(f"{quote(value)} is not a time with a unit", "write it like 90s, 30m or 1h30m")
    seconds = sum(int(number) * _SECONDS_PER_UNIT[unit[0]] for number, unit in re.findall(part, text))
    if not 0 < seconds <= maximum:
        raise BadValueError(f"{text} is out of range", f"write a time from 1s to {format_duration(maximum)}")
    return seconds


def format_duration(seconds: int) -> str:
    counts = (seconds // 3600, seconds // 60 % 60, seconds % 60)
    return "".join(f"{count}{unit}" for count, unit in zip(counts, _SECONDS_PER_UNIT, strict=True) if count) or "0s"


def read_dollars(value: object) -> float:
    found = re.fullmatch(r"\$?\s*(\d{1,6}(?:\.\d{1,4})?|\.\d{1,4})\s*(?:usd)?", scalar_text(value).lower(), re.ASCII)
    if not found or not 0 < float(found[1]) <= MAX_DOLLARS:
        raise BadValueError(f"{quote(value)} is not an amount in US dollars", "write it like 5 or 2.50")
    return float(found[1])


def read_prompt(value: object) -> str:
    if isinstance(value, dict):
        raise BadValueError("has a colon, and so reads as a key", "put it in quotes")
    # \ud800-\udfff catches invalid UTF-8 in a command-line argument, which Python decodes to those code points.
    if not (text := scalar_text(value)) or re.search("[\0\ud800-\udfff]", text):
        raise BadValueError("is empty, or is not text", "say what the agent is to do")
    if len(text) > MAX_PROMPT_LENGTH:
        raise BadValueError(f"has over {MAX_PROMPT_LENGTH} characters", "put the rest in a file of the repository")
    return text


def check_variable_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise BadValueError(f"{quote(name)} cannot name a variable", "write `NAME: value`")


def _validate_variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        check_variable_name(name)
        if name in CREDENTIALS or any(re.search(each.key_pattern, value) for each in PROVIDERS.values()):
            raise BadValueError(f"{name} is a secret, written in plain text", f"export it, and pass `--env {name}`")
    return variables


def _read_variable_value(value: object) -> str:
    text = "" if value is None else read_verbatim(value)
    if "\0" in text:
        raise BadValueError("has a NUL character", "remove it")
    return text


def require_variables(value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        raise BadValueError("is not a set of variables", "indent `NAME: value` lines under it, with no dashes")
    return value


# The other agents' variables are not here, as projects use OPENAI_API_KEY for their own tests, often with a dummy.
CREDENTIALS = (*agents.DEFAULT.credentials, "PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN")

Source = Annotated[str, BeforeValidator(_read_path_or_url)]
Prompt = Annotated[str, BeforeValidator(read_prompt)]
Branch = Annotated[str, must_match(r"(?!.*\.\.)\w[\w./+@-]{0,199}", "a branch's name", "write one such as main")]
Model = Annotated[str, must_match(r"\w[\w./@:\[\]-]{0,199}", "a model's name", "write one such as sonnet")]
Duration = Annotated[
    int, BeforeValidator(lambda value: read_duration(value)), PlainSerializer(format_duration), schema_parts.DURATION
]
Turns = Annotated[int, integer_between(1, MAX_TURNS)]
Dollars = Annotated[float, BeforeValidator(read_dollars)]
Author = Annotated[
    str, must_match(r"[^<>\x00-\x1f]{1,100} <[^<>\s]{1,200}>", "an author", "write it like `Name <me@example.org>`")
]
Variables = Annotated[
    dict[str, Annotated[str, BeforeValidator(_read_variable_value)]],
    BeforeValidator(require_variables),
    AfterValidator(_validate_variables),
]
