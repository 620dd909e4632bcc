"""The policy's profile for a workstation: the guard and the rules, and Claude Code's own sandbox."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from agentvm.errors import FailedError
from agentvm.guard import audit, hook, policy, rules
from agentvm.spec.names import presets

_PRESETS = ("github", "npm", "pypi", "crates", "go")


def settings() -> dict[str, Any]:
    directory = policy.claude_directory()
    kept = [directory / name for name in ("settings.json", "hooks", policy.HARDEN_RECORD)] + [audit.log_path().parent]
    return {
        "permissions": {
            "defaultMode": "default",
            "disableBypassPermissionsMode": "disable",
            "deny": rules.denials(workstation=True, sudo=True),
        },
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "network": {
                "strictAllowlist": True,
                "allowedDomains": [name for preset in _PRESETS for name in presets()[preset]],
            },
            "filesystem": {"denyRead": _portable(policy.credentials()), "denyWrite": _portable(kept)},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in policy.SECRET_VARIABLES]},
        },
        "hooks": rules.hooks(f"{shlex.quote(str(_program()))} guard", hook.TIMEOUT),
    }


def _program() -> Path:
    """By its whole path: Claude Code may have another PATH, and a project could put its own `agentvm` on that."""
    beside = Path(sys.executable).with_name("agentvm")
    if not (found := beside if beside.exists() else shutil.which("agentvm")):
        raise FailedError("the `agentvm` program, which the hook runs, was not found", "put it on your PATH")
    return Path(found).absolute()


def _portable(paths: list[Path]) -> list[str]:
    home = Path.home()
    return list(dict.fromkeys(f"~/{p.relative_to(home)}" if p.is_relative_to(home) else str(p) for p in paths))
