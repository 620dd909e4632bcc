"""Subcommands that print a credential, or that change a coding agent's settings without naming the file."""

import re

from agentvm.guard.denial import DeniedError
from agentvm.guard.shell import Command

# Each pattern is matched from the program's first subcommand, whichever options come before that.
_PRINTS_A_CREDENTIAL = {
    "gh glab": r"auth (token|git-credential get|status( .*)? (-a?t|--show-token))|config get( .*)? (oauth_)?token",
    "gpg gpg2": r".*--export-secret\S*",
    "aws": r"configure (export-credentials|get .*(secret|token)\S*)|sts get-(session|federation)-token",
    "gcloud": r"((alpha|beta) )?auth .*print-\w+-token",
    "az": r"account get-access-token",
    "kubectl oc": r"config view .*--(raw|flatten)\S*|whoami (-t|--show-token)",
    "heroku": r"auth:token",
    "fly flyctl": r"auth token",
    "vault": r"print token",
    "uv": r"auth token",
    "security": r"find-\w+-password|dump-keychain",
    "secret-tool": r"lookup|search",
    "keyring": r"get",
    "kwallet-query": r"(.* )?(-r|--read-password)",
    "pass gopass": r"show|grep",
    "op": r"read|(item|document) get",
    "bw rbw": r"get|export|list items",
    "docker-credential": r"get",
}
_ADDS_AN_EXTENSION = r"mcp add\S*|(plugins?|extensions) (install|i|enable|link|marketplace add)|config (set|add)"
_AGENTS = ("claude", "claude-code", "codex", "gemini", "gemini-cli", "opencode")
_PATTERNS = {name: pattern for names, pattern in _PRINTS_A_CREDENTIAL.items() for name in names.split()}


def check_subcommand(command: Command) -> None:
    # npx takes a version after the name, and each of Docker's credential helpers has a name of its own.
    name = re.sub(r"@.*|(?<=^docker-credential)-.*", "", command.name)
    if command.arguments[-1:] == ["--help"]:
        return
    if name in _PATTERNS and _has_subcommand(command.arguments, _PATTERNS[name]):
        raise DeniedError("credentials", "this prints a credential. Let the program use it without showing it.")
    if name in _AGENTS and _has_subcommand(command.arguments, _ADDS_AN_EXTENSION):
        raise DeniedError("settings", "this changes an agent's servers, plugins or settings. Ask the user to do it.")


def _has_subcommand(arguments: list[str], pattern: str) -> bool:
    """Return whether the pattern matches after the leading options, any of which may or may not take a value."""
    words = [word.replace(" ", "_") for word in arguments]  # A prompt or a message is one word, and no subcommand.
    for n, word in enumerate(words):
        if re.match(f"(?:{pattern})(?: |=|$)", " ".join(words[n:])):
            return True
        if not word.startswith("-") and not (n and words[n - 1].startswith("-")):
            break
    return False
