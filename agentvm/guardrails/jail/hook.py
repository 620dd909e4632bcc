"""Puts the guard in the jail as a managed hook, which neither `--bare` nor a repository's `disableAllHooks` skips."""

import json
import shlex
import site
import sys
from pathlib import Path

import agentvm
from agentvm.guard import rules
from agentvm.guard.hook import TIMEOUT
from agentvm.guardrails.jail.view import Mount, View

MANAGED = Path("/etc/claude-code")
DROP_IN = MANAGED / "managed-settings.d" / "zz-agentvm-jail.json"

_LIBRARY = Path("/run/agentvm-lib")


def mount(view: View) -> None:
    for entry in [*MANAGED.glob("*"), *DROP_IN.parent.glob("*")]:
        if entry != DROP_IN.parent and entry.exists():
            view.mounts[entry] = Mount("read", entry.resolve())
            view.protect(entry)
    # Isolated, so that it imports nothing from the project or from the throwaway home.
    command = shlex.join([sys.executable, "-I", "-c", "from agentvm.entry import main; main()", "guard"])
    view.mounts[DROP_IN] = Mount("data", content=json.dumps({"hooks": rules.hooks(command, TIMEOUT)}).encode())
    _import_nothing_writable(view)


def _import_nothing_writable(view: View) -> None:
    """An editable install imports from its checkout. The jail can write there, be it the project or a throwaway."""
    package = Path(agentvm.__file__).resolve().parent
    view.mounts[_LIBRARY / package.name] = Mount("read", package)
    for file in (file for directory in site.getsitepackages() for file in Path(directory).glob("*.pth")):
        lines = file.read_text().splitlines()
        kept = [str(_LIBRARY) if line.startswith("/") and not view.fixed(Path(line)) else line for line in lines]
        if kept != lines:
            view.mounts[file.resolve()] = Mount("data", content="\n".join([*kept, ""]).encode())
