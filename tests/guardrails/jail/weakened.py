"""`agentvm jail --check --json`, with the named protections taken away."""

import dataclasses
import os
import sys
from pathlib import Path

from agentvm.cli import main
from agentvm.guardrails.jail import audit, hook, kernel, launch
from agentvm.guardrails.jail.view import Mount, View


def weaken(jail, how, what):
    mounts, path = jail.view.mounts, Path(what).absolute()
    if how == "drop":
        del mounts[path]
        jail.view.protected.pop(path, None)
    elif how in ("read", "write"):
        mounts[path] = Mount(how, path)
    elif how == "blank":
        mounts[hook.DROP_IN] = Mount("data", content=b'{"hooks": {"PreToolUse": [{"hooks": [{"command": "true"}]}]}}')
    elif how == "flag":
        launch.ISOLATION.remove(what)
    elif how == "capable":
        launch.ISOLATION += ["--cap-add", what]
    elif how == "landlock":
        kernel.confine = lambda: None
    elif how == "parents":
        View.in_order = lambda view: sorted(view.mounts.items())
    elif how == "deaf":
        audit._append = lambda *_: 0
    elif how == "environment":
        return dataclasses.replace(jail, environment=dict(os.environ))
    return jail


def run(jail, *arguments, **options):
    for weakness in weaknesses:
        jail = weaken(jail, *weakness.partition(":")[::2])
    return sound(jail, *arguments, **options)


if __name__ == "__main__":
    sound, launch.run = launch.run, run
    weaknesses, sys.argv[1:] = sys.argv[1:], ["jail", "--check", "--json"]
    main()
