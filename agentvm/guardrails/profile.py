"""The Claude Code settings that `agentvm harden` adds: the guard hook, the deny rules and the sandbox."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from agentvm.errors import FailedError
from agentvm.guard import audit, hook, policy, rules
from agentvm.spec.names import presets

SAFE_PERMISSION_MODES = ("default", "manual", "acceptEdits", "plan", "dontAsk")

_PRESETS = ("github", "npm", "pypi", "crates", "go")


def settings(guard_command: str | None = None) -> dict[str, Any]:
    """Return the settings. By default their hook runs the `agentvm` program."""
    directory = policy.claude_directory()
    read_only = [directory / name for name in ("settings.json", "hooks", policy.HARDEN_RECORD)]
    return {
        "permissions": {
            "defaultMode": "default",
            "disableBypassPermissionsMode": "disable",
            "deny": rules.deny_rules(workstation=True, sudo=True),
        },
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "network": {
                "strictAllowlist": True,
                "allowedDomains": [name for preset in _PRESETS for name in presets()[preset]],
            },
            "filesystem": {
                "denyRead": _abbreviate_home(policy.credential_paths()),
                "denyWrite": _abbreviate_home([*read_only, audit.log_path().parent]),
            },
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in policy.SECRET_VARIABLES]},
        },
        "hooks": rules.hooks(guard_command or f"{shlex.quote(str(_agentvm_path()))} guard", hook.TIMEOUT),
    }


def _agentvm_path() -> Path:
    """Return the absolute path of `agentvm`, so that the hook cannot run a project's program of that name from PATH."""
    beside = Path(sys.executable).with_name("agentvm")
    if not (program := beside if beside.exists() else shutil.which("agentvm")):
        raise FailedError("the `agentvm` program, which the hook runs, was not found", "put `agentvm` on your PATH")
    return Path(program).absolute()


def _abbreviate_home(paths: list[Path]) -> list[str]:
    home = Path.home()
    return list(dict.fromkeys(f"~/{p.relative_to(home)}" if p.is_relative_to(home) else str(p) for p in paths))
