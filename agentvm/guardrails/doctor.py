"""Whether the workstation's guardrails work. To a user who never asked for them, no finding is a problem."""

import dataclasses
import json
import shutil
import sys
import tempfile

from agentvm import process
from agentvm.errors import AgentvmError, FailedError
from agentvm.finding import Finding
from agentvm.guardrails import bubblewrap, harden, json_merge, profile
from agentvm.text import tail

_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}
_LOOPHOLES = {
    ("disableAllHooks",): "turns the guard off",
    ("sandbox", "excludedCommands"): "runs those commands outside the sandbox",
    ("sandbox", "network", "allowAllUnixSockets"): "lets commands reach the SSH agent and Docker",
}


def diagnose() -> list[Finding]:
    try:
        hardened = bool(harden.read_record())
        findings = _settings() if hardened else [Finding("guardrails", "ok", "not asked for; see `agentvm harden`")]
    except AgentvmError as error:
        hardened, findings = True, [Finding("guardrails", "problem", error.cause, error.fix)]
    sandbox = try_sandbox()
    if sandbox.result == "problem" and not hardened:
        sandbox = dataclasses.replace(sandbox, result="warning", detail=f"{sandbox.detail}; guests do not need it")
    return [*findings, sandbox]


def try_sandbox() -> Finding:
    """Claude Code starts without noticing that namespaces are refused, and then fails every command."""
    if sys.platform == "darwin":
        command = ["/usr/bin/sandbox-exec", "-p", "(version 1) (allow default) (deny network*)", "/usr/bin/true"]
        if (tried := process.run(command, check=False, timeout=30)).returncode:
            return _cannot_start(tail(tried.stderr), "leave the sandbox that this runs in")
        return Finding("sandbox", "ok", f"{command[0]} runs a command")
    if missing := " ".join(package for program, package in _PACKAGES.items() if not shutil.which(program)):
        return Finding("sandbox", "problem", f"Claude Code's sandbox needs {missing}", f"sudo apt install {missing}")
    try:
        bubblewrap.require_namespaces("bwrap", "--unshare-net")
    except FailedError as error:
        return _cannot_start(error.cause, error.fix)
    return Finding("sandbox", "ok", "bwrap runs a command")


def _cannot_start(cause: str, fix: str) -> Finding:
    return Finding("sandbox", "problem", f"Claude Code's sandbox cannot start: {cause}", fix)


def _settings() -> list[Finding]:
    plan, settings = harden.plan_hardening(), harden.read_settings()
    if plan.after != plan.before:
        return [Finding("guardrails", "problem", f"{plan.path} lacks part of today's profile", "run `agentvm harden`")]
    return [_try_hook()] + [
        Finding("guardrails", "warning", f"{'.'.join(keys)} {effect}", f"take it out of {plan.path}")
        for keys, effect in _LOOPHOLES.items()
        if json_merge.find(settings, keys)
    ]


def _try_hook() -> Finding:
    hook = profile.settings()["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    with tempfile.TemporaryDirectory() as state:  # These calls are not the agent's, so they stay out of its log.
        for command, expected in (("true", 0), ("git reset --hard", 2)):
            event = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}}).encode()
            ended = process.run(["sh", "-c", hook], stdin=event, check=False, env={"XDG_STATE_HOME": state})
            if ended.returncode != expected:
                detail = f"the hook misjudges `{command}`: {tail(ended.stderr)}"
                return Finding("guardrails", "problem", detail, "install agentvm afresh, and run `agentvm harden`")
    return Finding("guardrails", "ok", f"in {harden.settings_path()}, and the hook denies what it should")
