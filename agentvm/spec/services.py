"""Services: hosts at which the gateway adds a secret to the requests that the stack describes."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from agentvm.errors import InputError
from agentvm.spec import names
from agentvm.spec import values as v
from agentvm.spec.secrets import SecretName
from agentvm.spec.section import Section

MAX_SERVICES = 32
SERVICE_NAME = "[a-z]([a-z0-9-]{0,30}[a-z0-9])?"
GITHUB, GITHUB_API = "github.com", "api.github.com"
READING_METHODS = ("GET", "HEAD", "OPTIONS")
WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")

_KEYS_OF_KIND = {"github": {"repos"}, "http": {"host", "methods", "paths", "header"}}
# These describe the message or its route, so a secret in one would break the request or be sent on by a proxy.
_RESERVED_HEADERS = re.compile(r"host|connection|content-.*|transfer-encoding|te|upgrade|expect|range|(x-)?agentvm-.*")
_PATH_SEGMENT = r"(?!\.+(/|$))[A-Za-z0-9._~!$&'()+,=:@*-]+"


def _read_method(value: object) -> str:
    if (method := v.scalar_text(value).upper()) not in (known := READING_METHODS + WRITING_METHODS):
        raise v.BadValueError(f"{v.quote(value)} is not a method that can be relayed", f"write {', '.join(known)}")
    return method


def _read_path(value: object) -> str:
    path = re.sub(r"\*+", "*", v.scalar_text(value))
    if len(path) > 256 or path.count("*") > 8 or not re.fullmatch(rf"(/{_PATH_SEGMENT})+/?|/", path):
        raise v.BadValueError(
            f"{v.quote(value)} is not a plain path",
            'write one like "/npm/*", with no host, query, %-encoding or dot segment',
        )
    if any(segment.count("*") > 1 for segment in path.split("/")):
        raise v.BadValueError(f"{v.quote(value)} has two stars in one segment", "write a path for each case")
    return path


def _read_header(value: object) -> str:
    found = re.fullmatch(r"([A-Za-z][A-Za-z0-9-]{0,63})(?::? +([A-Za-z][A-Za-z-]{0,14})|:)?", v.scalar_text(value))
    if not found or _RESERVED_HEADERS.fullmatch(found[1].lower()):
        # The value is not quoted, since the secret itself may have been pasted after the name.
        raise v.BadValueError("is not a header for a secret", 'write X-Api-Key, or "Authorization: token"')
    return f"{found[1]}: {found[2]}" if found[2] else found[1]


def _read_repository(value: object) -> str:
    text = re.sub(r"^(https://|ssh://)?(git@)?github\.com[:/]", "", v.scalar_text(value), flags=re.IGNORECASE)
    name = text.rstrip("/").removesuffix(".git")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,38}/(?!\.+$)[A-Za-z0-9._-]{1,100}", name):
        raise v.BadValueError(f"{v.quote(value)} is not a repository on github.com", "write one like me/app")
    return name.lower()


class Service(Section):
    kind: v.Choice[Literal["github", "http"]] = Field(description="`github` for repositories, or `http` for any API.")
    secret: SecretName = Field(description="The secret that the gateway adds. `agentvm secret set NAME` stores it.")
    repos: v.Words[Annotated[str, BeforeValidator(_read_repository)]] | None = Field(
        None,
        description="github: the repositories to fetch, and whose issues and pull requests to read, as OWNER/NAME.",
    )
    host: names.DnsName | None = Field(None, description="http: the public host name, on port 443.")
    methods: v.Words[Annotated[str, BeforeValidator(_read_method)]] | None = Field(
        None, description="http: the methods that are relayed. Default: GET and HEAD."
    )
    paths: v.Many[Annotated[str, BeforeValidator(_read_path)]] | None = Field(
        None, description="http: the paths that are relayed. `*` is any part of a segment, or at the end all the rest."
    )
    header: Annotated[str, BeforeValidator(_read_header)] | None = Field(
        None, description="http: the header for the secret, and any word before it. Default: `Authorization: Bearer`."
    )

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.host,) if self.host else (GITHUB_API, GITHUB)

    @property
    def allowed_methods(self) -> tuple[str, ...]:
        return self.methods or ("GET", "HEAD")

    @property
    def summary(self) -> str:
        return f"{self.use}, with the secret {self.secret}" + (f" in {self.header}" if self.header else "")

    @property
    def use(self) -> str:
        """What a guest can do with the service."""
        if self.repos:
            return f"fetching {', '.join(sorted(self.repos))} from GitHub, and reading issues and pull requests there"
        return f"{', '.join(self.allowed_methods)} at {', '.join(f'{self.host}{path}' for path in self.paths or ())}"

    @property
    def secret_header(self) -> tuple[str, str]:
        """The header's name, and the word that comes before the secret, which may be empty."""
        name, _, scheme = (self.header or "Authorization: Bearer").partition(": ")
        return name, scheme


def check(name: str, service: Service) -> None:
    """Raise unless the service has the keys of its kind, and no others."""
    where = f"services.{name}"
    given = service.model_dump(exclude_none=True, exclude={"kind", "secret"})
    if foreign := sorted(given.keys() - _KEYS_OF_KIND[service.kind]):
        raise InputError(f"{where}.{foreign[0]}: is not a key of a service of kind {service.kind}", "remove it")
    examples = {"repos": "[me/app]"} if service.kind == "github" else {"host": "example.org", "paths": '["/*"]'}
    examples |= {"methods": "[GET, HEAD]"} if "methods" in given else {}
    for key, example in examples.items():
        if not given.get(key):
            raise InputError(f"{where}.{key}: is missing or empty", f"write it like `{key}: {example}`")


ServiceName = Annotated[str, v.must_match(SERVICE_NAME, "a service's name", "write one from `agentvm:services`")]
Budget = Annotated[int, v.integer_between(1, 1_000_000)]
