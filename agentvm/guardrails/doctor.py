"""Checks Claude Code's hook and sandbox for `agentvm doctor`. Until `agentvm harden` is run, a failure only warns."""

import dataclasses
import json
import shutil
import sys
import tempfile

from agentvm import process
from agentvm.errors import AgentvmError, FailedError
from agentvm.finding import Finding
from agentvm.guardrails import bubblewrap, harden, json_edit, profile
from agentvm.text import tail

_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}
_RISKY_SETTINGS = {
    ("disableAllHooks",): "turns the guard off",
    ("sandbox", "excludedCommands"): "runs those commands outside the sandbox",
    ("sandbox", "network", "allowAllUnixSockets"): "lets commands reach the SSH agent and Docker",
}


def diagnose() -> list[Finding]:
    try:
        hardened = bool(harden.read_record())
        findings = _check_settings() if hardened else [Finding("guardrails", "ok", "not set up; see `agentvm harden`")]
    except AgentvmError as error:
        hardened, findings = True, [Finding("guardrails", "problem", error.cause, error.fix)]
    sandbox = check_sandbox()
    if sandbox.result == "problem" and not hardened:
        sandbox = dataclasses.replace(sandbox, result="warning", detail=f"{sandbox.detail}; guests do not need it")
    return [*findings, sandbox]


def check_sandbox() -> Finding:
    """Test that Claude Code's sandbox can start. If it cannot, Claude Code still launches, but every command fails."""
    try:
        return Finding("sandbox", "ok", f"{_run_sandbox_program()} runs a command")
    except FailedError as error:
        return Finding("sandbox", "problem", f"Claude Code's sandbox cannot start: {error.cause}", error.fix)


def _run_sandbox_program() -> str:
    if sys.platform == "darwin":
        command = ["/usr/bin/sandbox-exec", "-p", "(version 1) (allow default) (deny network*)", "/usr/bin/true"]
        if (result := process.run(command, check=False, timeout=30)).returncode:
            raise FailedError(tail(result.stderr), "run agentvm outside the sandbox that it is in")
        return command[0]
    if missing := " ".join(package for program, package in _PACKAGES.items() if not shutil.which(program)):
        raise FailedError(f"it needs {missing}", f"sudo apt install {missing}")
    return bubblewrap.find_working_program("--unshare-net").name


def _check_settings() -> list[Finding]:
    plan = harden.plan_hardening()
    if plan.after != plan.before:
        return [Finding("guardrails", "problem", f"{plan.path} lacks some current guardrails", "run `agentvm harden`")]
    return [_check_hook()] + [
        Finding("guardrails", "warning", f"{'.'.join(keys)} {effect}", f"remove that setting from {plan.path}")
        for keys, effect in _RISKY_SETTINGS.items()
        if json_edit.get_nested(harden.parse_settings(plan.before), keys)
    ]


def _check_hook() -> Finding:
    hook = profile.settings()["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    with tempfile.TemporaryDirectory() as state:  # Keep these test calls out of the real audit log.
        for command, expected in (("true", 0), ("git reset --hard", 2)):
            event = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}}).encode()
            result = process.run(["sh", "-c", hook], stdin=event, check=False, env={"XDG_STATE_HOME": state})
            if result.returncode != expected:
                detail = f"the hook gives the wrong answer for `{command}`: {tail(result.stderr)}"
                return Finding("guardrails", "problem", detail, "reinstall agentvm, then run `agentvm harden`")
    return Finding("guardrails", "ok", f"in {harden.settings_path()}, and the hook denies what it should")
