"""Checks Claude Code's settings, hook and sandbox for `agentvm doctor`. Before `harden`, a failure only warns."""

import dataclasses
import json
import shutil
import sys
import tempfile
from pathlib import Path

from agentvm import process
from agentvm.errors import AgentvmError, FailedError
from agentvm.finding import Finding
from agentvm.guardrails import bubblewrap, effective, harden, profile
from agentvm.guardrails.managed import install
from agentvm.text import tail

_PACKAGES = {"bwrap": "bubblewrap", "socat": "socat"}


def diagnose(*, in_this_directory: bool = True) -> list[Finding]:
    """Return the findings about this computer and, unless told otherwise, the repository in the current directory."""
    directory, hardened = Path.cwd() if in_this_directory else None, True
    try:
        if install.read_record() or install.settings_path().exists():
            findings = _check_managed(directory)
        elif harden.read_record():
            findings = _check_user_level(directory)
        else:
            hardened, findings = False, [Finding("guardrails", "ok", "not set up; see `agentvm harden`")]
    except AgentvmError as error:
        findings = [Finding("guardrails", "problem", error.cause, error.fix)]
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


def _check_managed(directory: Path | None) -> list[Finding]:
    path = install.settings_path()
    installed = install.read_managed(path)
    if not install.is_current():
        state = _outdated(path)
    else:
        ok = Finding("guardrails", "ok", f"in {path}, and the hook denies what it should")
        state = _check_hook(installed["hooks"]["PreToolUse"][0]["hooks"][0]["command"]) or ok
    return [state, *effective.under_managed_settings(installed, directory)]


def _check_user_level(directory: Path | None) -> list[Finding]:
    plan = harden.plan_hardening()
    if plan.after != plan.before:
        state = _outdated(plan.path)
    else:
        detail = f"only in {plan.path}, so a repository's settings can switch them off"
        weak = Finding("guardrails", "warning", detail, "run `agentvm harden` without --user, which needs sudo")
        state = _check_hook(profile.settings()["hooks"]["PreToolUse"][0]["hooks"][0]["command"]) or weak
    return [state, *effective.under_user_settings(directory)]


def _outdated(path: Path) -> Finding:
    return Finding("guardrails", "problem", f"{path} lacks some current guardrails", "run `agentvm harden`")


def _check_hook(hook: str) -> Finding | None:
    """Return a problem unless the hook allows one call and denies another."""
    with tempfile.TemporaryDirectory() as state:  # Keep these test calls out of the real audit log.
        for command, expected in (("true", 0), ("git reset --hard", 2)):
            event = json.dumps({"tool_name": "Bash", "tool_input": {"command": command}}).encode()
            result = process.run(["sh", "-c", hook], stdin=event, check=False, env={"XDG_STATE_HOME": state})
            if result.returncode != expected:
                detail = f"the hook gives the wrong answer for `{command}`: {tail(result.stderr)}"
                return Finding("guardrails", "problem", detail, "reinstall agentvm, then run `agentvm harden`")
    return None
