"""Runs `agentvm jail --check --json` without the protections that its arguments name."""

import dataclasses
import os
import sys
from contextlib import nullcontext
from pathlib import Path

from agentvm.cli import main
from agentvm.guardrails.jail import guard_hook, launch
from agentvm.guardrails.jail.view import JailMount, View
from agentvm.guardrails.network import config

ALLOW_EVERYTHING = b'{"hooks": {"PreToolUse": [{"hooks": [{"command": "true"}]}]}}'


def edit_gateway(name, change):
    render = config.render
    config.render = lambda *arguments: (files := render(*arguments)) | {name: change(files[name])}


def weaken(jail, how, what):
    mounts, path = jail.view.mounts, Path(what).absolute()
    if how == "drop":
        del mounts[path]
        jail.view.protected.pop(path, None)
    elif how in ("read", "write"):
        mounts[path] = JailMount(how, path)
    elif how == "no-guard":
        mounts[guard_hook.HOOK_SETTINGS] = JailMount("data", content=ALLOW_EVERYTHING)
    elif how == "flag":
        launch.ISOLATION_OPTIONS = launch.ISOLATION_OPTIONS.replace(what, "")
    elif how == "capability":
        launch.ISOLATION_OPTIONS += f" --cap-add {what}"
    elif how == "share" and what == "net":
        launch.ISOLATION_OPTIONS += " --share-net"
        jail.gateway.serving = lambda _: nullcontext()
    elif how == "share":
        launch.ISOLATION_OPTIONS = launch.ISOLATION_OPTIONS.replace("--unshare-all", "--unshare-pid --unshare-net")
    elif how == "any-request":
        edit_gateway("registry-rules.map", lambda _: ".* npm/read/0/-\n")
    elif how == "every-name":
        edit_gateway("endings.acl", lambda _: "@agent\n")
    elif how == "no-local-ranges":
        edit_gateway("local.acl", lambda _: "")
    elif how == "parents":
        View.ordered_mounts = lambda view: sorted(view.mounts.items())
    elif how == "no-audit":
        guard_hook._log_record = lambda *_: 0
    elif how == "environment":
        return dataclasses.replace(jail, environment=dict(os.environ))
    return jail


def run(jail, *arguments, **options):
    for weakness in weaknesses:
        jail = weaken(jail, *weakness.partition(":")[::2])
    return real_run(jail, *arguments, **options)


if __name__ == "__main__":
    real_run, launch.run = launch.run, run
    weaknesses, sys.argv[1:] = sys.argv[1:], ["jail", "--check", "--json"]
    main()
