"""Rules for gh, glab and curl, which can delete or overwrite commits on a forge without git."""

import re

from agentvm.guard import file_commands
from agentvm.guard.denial import DeniedError
from agentvm.guard.options import ParsedArguments
from agentvm.guard.shell import Command

_VALUE_OPTIONS = "-X --method -R --repo -H --header --hostname"
# The paths of a repository, a branch and a tag in the APIs of GitHub, Gitea and GitLab.
_REPOSITORY_OR_REF = re.compile(
    r"(?:^|/)(?:repos/(?:[^/]+/)?[^/]+(?:/(?:git/refs|branches|tags)/.*)?"
    r"|projects/[^/]+(?:/repository/(?:branches|tags)/.*)?)/?$"
)
_FORGE_API = re.compile(r"(?:https?://)?(?:api\.github\.com|[^/]+/api/v[134](?=/repos/)|[^/]+/api/v4)(/[^?]*)")
_FORCE = re.compile(r"""\bforce["']?\s*[=:]\s*true""")
_DELETING_MUTATION = re.compile(r"\bmutation\b.*\b(?:deleteRef|branchDelete)\s*\(", re.DOTALL)


def _check_forge_client(command: Command) -> None:
    options = ParsedArguments(command.arguments, _VALUE_OPTIONS)
    if not options.has("-h --help"):
        match options.operands:
            case ["pr" | "mr", "checkout" | "co", *_] | ["co", *_] | ["repo", "sync", *_] if options.has("-f --force"):
                raise _denial(command, "overwrites a branch")
            case ["repo" | "project", "delete", *_]:
                raise _denial(command, "deletes a repository")
            case ["release", "delete", *_] if options.has("--cleanup-tag --with-tag"):
                raise _denial(command, "deletes a tag on the remote")
            case ["api", *words]:
                _check_request(command, options.values("-X --method"), [word.partition("?")[0] for word in words])
    file_commands.check_path_arguments(command, "-t -b -q")


def _check_curl(command: Command) -> None:
    if paths := [found[1] for word in command.arguments if (found := _FORGE_API.match(word))]:
        _check_request(command, ParsedArguments(command.arguments, "-X --request").values("-X --request"), paths)
    file_commands.check_path_arguments(command)


def _check_request(command: Command, methods: list[str], paths: list[str]) -> None:
    body = " ".join([*command.arguments, command.stdin])
    deletes = "DELETE" in map(str.upper, methods) and any(map(_REPOSITORY_OR_REF.search, paths))
    if deletes or (any(path.endswith("graphql") for path in paths) and _DELETING_MUTATION.search(body)):
        raise _denial(command, "deletes a repository, a branch or a tag on the remote")
    if any("/git/refs/" in path for path in paths) and _FORCE.search(body):
        raise _denial(command, "overwrites a branch on the remote")


def _denial(command: Command, effect: str) -> DeniedError:
    return DeniedError("git", f"this `{command.name}` command {effect}. Ask the user to do it.")


RULES = {"gh glab": _check_forge_client, "curl": _check_curl}
