"""The program that the managed settings run, for what those settings cannot say by themselves.

`guard` is the guard. `check` refuses a repository whose settings are not known to be safe, and has the user asked about
a call that only a repository could have approved. `serve` makes the same refusal before it starts an MCP server.
`restore` gives sandboxed commands the variables that Claude Code was started with.

It is installed as a copy, so it imports only the guard, two of its neighbours and the standard library.
"""

import fnmatch
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agentvm.guard import hook as guard
from agentvm.guard import policy
from agentvm.guardrails.managed import repository, variables

_WRITING_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit")


def main(arguments: list[str]) -> int:
    match arguments:
        case ["guard", *options]:
            return guard.main(options)
        case ["check", *allowed]:
            return _check(json.load(sys.stdin), allowed)
        case ["serve", allowed_keys, *command]:
            if reason := refusal(Path.cwd(), json.loads(allowed_keys)):
                print(reason, file=sys.stderr)
                return 2
            os.execvp(command[0], command)
        case ["restore"]:
            _restore_variables()
            return 0
    print(f"agentvm's hook does not understand {arguments}", file=sys.stderr)
    return 2


def refusal(directory: Path, allowed: list[str]) -> str | None:
    """Return why Claude Code must not work in the directory, and on a second line the fix, or None if it may."""
    for path in repository.settings_files(directory):
        try:
            keys = repository.unsafe_keys(path, repository.OVERRULED | frozenset(allowed))
        except repository.UnreadableError as error:
            return f"{error}, so agentvm cannot tell what it allows\nfix: correct or remove that file"
        if keys:
            options = shlex.join(f"--allow={key}" for key in keys)
            return (
                f"{path} sets {json.dumps(keys)[1:-1]}, which agentvm does not know to be safe\n"
                f"fix: remove that and restart Claude Code, or let every repository set it: agentvm harden {options}"
            )
    return None


def _check(event: dict[str, Any], allowed: list[str]) -> int:
    project = Path(os.environ["CLAUDE_PROJECT_DIR"])
    is_prompt = event["hook_event_name"] == "UserPromptSubmit"
    # That variable stays as it is when the user types /cd or the agent enters a worktree, which both load settings.
    # A command's `cd` loads none, and refusing calls there would keep the agent from leaving.
    moved_to = Path(event["cwd"]) if is_prompt else repository.linked_worktree(Path(event["cwd"]))
    if reason := refusal(project, allowed) or (moved_to and refusal(moved_to, allowed)):
        print(json.dumps({"decision": "block", "reason": reason} if is_prompt else _decision("deny", reason)))
    elif not is_prompt and (reason := _reason_to_ask(event, project)):
        print(json.dumps(_decision("ask", reason)))
    return 0


def _decision(decision: str, reason: str) -> dict[str, Any]:
    verdict = {"hookEventName": "PreToolUse", "permissionDecision": decision, "permissionDecisionReason": reason}
    return {"hookSpecificOutput": verdict}


def _reason_to_ask(event: dict[str, Any], project: Path) -> str | None:
    """These tools run outside the sandbox, and a repository's rules, skills or agents could approve them unasked."""
    tool, arguments = event["tool_name"], event["tool_input"]
    if tool in _WRITING_TOOLS:
        named = Path((arguments.get("file_path") or arguments["notebook_path"]).strip()).expanduser()
        path = Path(event["cwd"], named)
        # `link/..` has two readings, and both must stay inside.
        for target in (path.resolve(), Path(os.path.normpath(path)).resolve()):
            if not any(target.is_relative_to(place.resolve()) for place in _writable_places(event, project)):
                return f"{target} is outside the project, and not in your own permissions.additionalDirectories"
    if tool == "WebFetch":
        own = _own_settings()
        rules, host = own.get("permissions.allow", []), _plain_host(arguments["url"])
        sites = [found[1] for rule in rules if (found := re.fullmatch(r"WebFetch\(domain:(.+)\)", rule))]
        sites += own.get("sandbox.network.allowedDomains", [])
        if "WebFetch" not in rules and not (host and any(fnmatch.fnmatch(host, site) for site in sites)):
            return f"your own settings do not allow WebFetch(domain:{host or '...'})"
    return None


def _plain_host(url: str) -> str | None:
    """Return the URL's host, or None if it is written in a way that parsers disagree about."""
    parts = urlsplit(url)
    return parts.hostname if re.fullmatch(r"[A-Za-z0-9.:-]+", parts.netloc) else None


def _writable_places(event: dict[str, Any], project: Path) -> list[Path]:
    own = [Path(name).expanduser() for name in _own_settings().get("permissions.additionalDirectories", [])]
    scratch = Path(os.environ.get("CLAUDE_CODE_TMPDIR") or "/tmp", f"claude-{os.getuid()}")
    memory = Path(event["transcript_path"]).with_name("memory")
    return [project, *filter(Path.is_absolute, own), scratch, memory, policy.claude_directory() / "plans"]


def _own_settings() -> dict[str, Any]:
    try:
        return dict(repository.flatten(repository.read(policy.claude_directory() / "settings.json")))
    except repository.UnreadableError:
        return {}  # Claude Code ignores such a file too.


def _restore_variables() -> None:
    """Write the script that Claude Code runs in the sandbox before each command, so that a virtualenv stays active."""
    started_with = Path(f"/proc/{os.environ['CLAUDE_PID']}/environ").read_bytes()
    own, lines = _own_settings(), []
    for entry in started_with.split(b"\0"):
        name, _, value = os.fsdecode(entry).partition("=")
        if name in variables.PROGRAMS and f"env.{name}" not in own and value != os.environ.get(name):
            lines.append(f"export {name}={shlex.quote(value)}" + ':"$PATH"' * (name == "PATH") + "\n")
    with Path(os.environ["CLAUDE_ENV_FILE"]).open("ab") as script:
        script.write(os.fsencode("".join(lines)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
