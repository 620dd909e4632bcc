"""Makes the settings of `agentvm harden` work in a container, which lacks the programs and paths that they name."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from agentvm.guard import policy
from agentvm.guardrails.container import python
from agentvm.guardrails.jail import guard_hook, untrusted
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.managed import install, program, variables

_USERS_GUARD = re.compile(r"^(/\S*/agentvm|'/[^']*/agentvm') (?=guard\b)")  # This is what `harden --user` writes.


def adapt(view: View, image_variables: Mapping[str, str]) -> None:
    """Replace each mounted settings file that runs agentvm's hook with a copy that runs it on the lent Python."""
    users = (policy.claude_directory() / "settings.json").resolve()
    for path, mount in list(view.mounts.items()):
        is_managed = path.is_relative_to(guard_hook.MANAGED_DIRECTORY) and path.suffix == ".json"
        # A file that is mounted at its own path outside that directory is the project's, and has to stay as it is.
        if not mount.source or not (is_managed or (mount.source == users and path not in view.protected)):
            continue
        original = untrusted.parse_json_object(untrusted.read(mount.source))
        if (settings := _with_lent_hook(original)) == original:
            continue
        if path.name == install.settings_path().name:
            fixed = {name: image_variables.get(name, default) for name, default in variables.PROGRAMS.items()}
            settings["env"] = untrusted.dict_or_empty(settings.get("env")) | fixed
        view.mounts[path] = JailMount("data", content=json.dumps(settings).encode())


def _with_lent_hook(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_lent_hook, value))
    if not isinstance(value, dict):
        return value
    if not isinstance(command := value.get("command"), str):
        return {key: _with_lent_hook(item) for key, item in value.items()}
    words = [command, *arguments] if isinstance(arguments := value.get("args"), list) else []
    for hook in (program.command(), program.uninstalled_command()):
        if words[: len(hook)] == hook:
            return value | {"command": python.HOOK[0], "args": [*python.HOOK[1:], *words[len(hook) :]]}
        if command.startswith(f"{shlex.join(hook)} "):
            return value | {"command": shlex.join(python.HOOK) + command.removeprefix(shlex.join(hook))}
    return value | {"command": _USERS_GUARD.sub(f"{shlex.join(python.HOOK)} ", command)}
