"""The rules by which the gateway judges requests to registries and services.

A rule is a regular expression for GUEST@METHOD@HOST/PATH?QUERY. HAProxy and `judge` apply the same expressions, so they
are written in the syntax that PCRE and Python share.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import unquote

from agentvm.spec import registries
from agentvm.spec.services import GITHUB, GITHUB_API, WRITING_METHODS, Service

# What a guest's tools are given in place of a secret. The gateway removes it.
PLACEHOLDER = "added-by-the-gateway"
# Follows the method of a request that may override it. Only a service that allows every writing method accepts it.
OR_ANY = "-OR-ANY"
# Some frameworks read the method from a field such as `_method`, and PHP turns other marks in its name into `_`.
OVERRIDE = "(^|[&;])[^a-z0-9&=]+method|x.http.method|method.override"
# A path is clear if it encodes only printable ASCII other than `%`, and if once decoded it has no empty segment, no
# segment of dots, and no character that some server takes for a separator. Every server reads such a path alike.
SENT_PATH = "^/(?:[^%]|%(?!25|7[fF])[2-7][0-9a-fA-F])*$"
DECODED_PATH = r"^(?:/(?![. ]*(?:/|$))[A-Za-z0-9._~!$&\x27()*+,=:@ -]+)*/?$"
KNOWN_HEADERS = (
    "host|accept|accept-encoding|accept-language|user-agent|range|if-[a-z-]+|cache-control|pragma|expect"
    "|content-(type|length|encoding)|git-protocol|graphql-features|idempotency-key|mcp-session-id|last-event-id"
    "|[a-z0-9-]+-version"
)

_MIB = 1 << 20
_READ, _ANY_PATH, _ANY_QUERY = "GET|HEAD", "(?:/.*)?", r"(?:\?.*)?"
# Timelines and events are left out, because they quote the issues of other repositories.
_GITHUB_PAGES = (
    r"(?:/readme|/labels|/milestones|/issues(?:/comments)?(?:/\d+(?:/comments)?)?"
    r"|/pulls(?:/comments)?(?:/\d+(?:/comments|/commits|/files|/reviews(?:/\d+(?:/comments)?)?)?)?)?"
)

# A kind says what the gateway does with a request. It adds the secret in a different way for each of the last four.
Kind = Literal["read", "token", "pull", "http", "git", "rest", "graphql"]


@dataclass(frozen=True)
class RequestRule:
    pattern: str
    name: str  # A preset, or services.NAME.
    kind: Kind
    largest_body: int = 0
    secret: str = "-"

    @property
    def line(self) -> str:
        """The rule as a line of HAProxy's map file."""
        return f"{self.pattern} {self.name}/{self.kind}/{self.largest_body}/{self.secret}"


def registry_rules() -> list[RequestRule]:
    """Return the rules for reading each registry, which are the same for every guest."""
    rules = []
    for preset, registry in registries.by_preset().items():
        own = [host for host in registry.hosts if registries.preset_by_host()[host] == preset]
        token_host = (registry.token or "").partition("/")[0]
        if registry.token and registry.images:
            rules.append(RequestRule(_pattern(None, "GET", re.escape(registry.token) + _ANY_QUERY), preset, "token"))
            rules.append(RequestRule(_pattern(None, _READ, f"{re.escape(registry.images)}/v2/.*"), preset, "pull"))
        if plain := [host for host in own if host not in (registry.images, token_host)]:
            rules.append(RequestRule(_pattern(None, _READ, _one_of(plain) + _ANY_PATH), preset, "read"))
        if registry.posts:
            target = _one_of(own) + _one_of(registry.posts)
            rules.append(RequestRule(_pattern(None, "POST", target), preset, "read", 2 * _MIB))
    return rules


def service_rules(guest: str, services: Mapping[str, Service]) -> Iterator[RequestRule]:
    for name, service in services.items():
        for methods, target, kind, largest in _github_targets(service) if service.repos else _http_targets(service):
            yield RequestRule(_pattern(guest, methods, target), rule_name(name), kind, largest, service.secret)


def bucket_rule(guest: str | None, preset: str) -> RequestRule:
    """Return the rule for reading a registry's bucket. Only a clear path matches, so none can lead out of it."""
    return RequestRule(_pattern(guest, _READ, re.escape(registries.by_preset()[preset].bucket) + ".*"), preset, "read")


def rule_name(service: str) -> str:
    return f"services.{service}"


def is_clear(path: str) -> bool:
    return bool(re.search(SENT_PATH, path) and re.search(DECODED_PATH, unquote(path)))


def judge(rules: Iterable[RequestRule], guest: str, method: str, host: str, target: str) -> RequestRule | None:
    """Return the rule that the gateway would pass a request by, if it has no body. `target` is its path and query."""
    path, mark, query = target.partition("?")
    overrides = re.search(OVERRIDE, unquote(query), re.IGNORECASE) or re.search("%(?![0-9a-fA-F]{2})", query)
    start = f"{guest}@{method + OR_ANY if overrides else method}@{host}"
    subjects = [start + each + mark + query for each in (path, unquote(path))] if is_clear(path) else [start] * 2
    listed = list(rules)
    first, second = (next((rule for rule in listed if re.search(rule.pattern, each)), None) for each in subjects)
    return first if first and second and first.line.split()[1] == second.line.split()[1] else None


def _github_targets(service: Service) -> Iterator[tuple[str, str, Kind, int]]:
    git, api = re.escape(GITHUB), re.escape(GITHUB_API)
    for name in service.repos or ():
        repository = f"(?i:{re.escape(name)})"
        yield "GET", rf"{git}/{repository}(?:\.git)?/info/refs\?service=git-upload-pack", "git", 0
        yield "POST", rf"{git}/{repository}(?:\.git)?/git-upload-pack", "git", _MIB
        yield _READ, f"{api}/repos/{repository}{_GITHUB_PAGES}{_ANY_QUERY}", "rest", 0
    yield "POST", f"{api}/graphql", "graphql", 64 << 10


def _http_targets(service: Service) -> Iterator[tuple[str, str, Kind, int]]:
    methods = service.allowed_methods
    methods += tuple(method + OR_ANY for method in methods) if set(WRITING_METHODS) <= set(methods) else ()
    for path in service.paths or ():
        fixed = "[^/?]*".join(map(re.escape, path.removesuffix("*").split("*")))
        # npm encodes the slash after a package's scope, and registries accept either spelling.
        fixed = re.sub(r"(/@[\w\\.-]+)/", r"\1(?:/|%2[fF])", fixed)
        target = re.escape(service.hosts[0]) + fixed + (".*" if path.endswith("*") else _ANY_QUERY)
        yield "|".join(methods), target, "http", 256 * _MIB


def _pattern(guest: str | None, methods: str, target: str) -> str:
    return f"^{re.escape(guest) if guest else '[^@]+'}@(?:{methods})@{target}$"


def _one_of(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts))})"
