"""A new project: the program, a stack with its schema, and a .gitignore."""

import re
from pathlib import Path

from agentvm import data, files
from agentvm.errors import InputError
from agentvm.project import approval, program
from agentvm.project.layout import Project, StackFiles
from agentvm.spec.schema import schema_text

SCHEMA_FILE = "agentvm.schema.json"
SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"

LOCAL_STACK = """\
# One guest under QEMU on this machine. `agentvm check --json` shows every key and its default.
config:
  agentvm:host:
    kind: local
  agentvm:guests:
    agent:
      cores: 2
      memory: 4GiB
      disk: 32GiB
"""

_IGNORED = (
    "# A link to the keys, the passphrase, Pulumi's state and the disks.",
    "/.agentvm",
    "/.venv",
    "__pycache__/",
)


def new_stack(directory: Path, name: str) -> StackFiles:
    """Where a new stack's file would go. Writes nothing."""
    stack = StackFiles(Project(directory.resolve()), name)
    if stack.file.exists():
        raise InputError(f"{stack.file} exists already", "edit it, or name another with --stack")
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is not a directory", "name another")
    if _holds_another_program(directory):
        raise InputError(f"{directory} holds another program", "name a directory of its own")
    if (directory / "Pulumi.yaml").exists():
        program.read(stack.project)
    return stack


def _holds_another_program(directory: Path) -> bool:
    """Our Pulumi.yaml would take the place of a project file that has one of Pulumi's other names."""
    found = [name for name in program.PROJECT_FILES if (directory / name).exists()]
    if not (main := directory / "__main__.py").exists():
        return bool(found)
    return b"AgentVm" not in main.read_bytes() or found[:1] not in ([], ["Pulumi.yaml"])


def create(stack: StackFiles, content: str) -> None:
    """Add what is missing. No file of the user's is overwritten."""
    root = stack.project.root
    if not (root / "Pulumi.yaml").exists():
        root.mkdir(parents=True, exist_ok=True)
        approval.record_new(root)
        # Stacks of two projects of one name would be one stack to a shared backend.
        name = re.sub(r"[^\w.-]", "-", root.name, flags=re.ASCII)[:90] or "agentvm"
        project = (data.PROGRAM / "Pulumi.yaml").read_text()
        project = project.replace("virtualenv: .venv", f"virtualenv: {program.OWN_ENVIRONMENT}")
        files.write(root / "Pulumi.yaml", re.sub(r"^name: .*", f'name: "{name}"', project))
    if not (root / "__main__.py").exists():
        files.write(root / "__main__.py", (data.PROGRAM / "__main__.py").read_text())
    _ignore_ours(root / ".gitignore")
    files.write(stack.file.with_name(SCHEMA_FILE), schema_text())
    files.write(stack.file, SCHEMA_LINE + content)


def _ignore_ours(path: Path) -> None:
    """What the file has stays, byte for byte."""
    before = path.read_bytes() if path.exists() else b""
    if missing := "".join(f"{line}\n" for line in _IGNORED if line.encode() not in before.splitlines()):
        with path.open("ab") as file:  # So that a link stays a link, and the mode stays.
            file.write((b"" if before[-1:] in b"\n" else b"\n") + missing.encode())
