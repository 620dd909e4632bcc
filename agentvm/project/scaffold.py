"""Creating a new project's files: the Pulumi program, a stack file and its schema, a .gitignore and a workflow."""

import re
from pathlib import Path

from agentvm import data, files
from agentvm.errors import InputError
from agentvm.project import approval, git_ignore, program, workflow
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

_GITIGNORE_LINES = (
    b"# A link to the keys, the passphrase, Pulumi's state and the disks.",
    b"/.agentvm",
    b"/.venv",
    b"__pycache__/",
)


def new_stack(directory: Path, name: str) -> StackFiles:
    """Check that a stack called `name` can be created in `directory`, and return it. This writes nothing."""
    stack = StackFiles(Project(directory.resolve()), name)
    if stack.file.exists():
        raise InputError(f"{stack.file} exists already", "edit it, or name another with --stack")
    check_directory(directory)
    return stack


def check_directory(directory: Path) -> None:
    """Raise unless `directory` holds an agentvm project, or may be given one."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is not a directory", "name another")
    if _has_another_program(directory):
        raise InputError(f"{directory} holds another program", "name a directory of its own")
    if (directory / "Pulumi.yaml").exists():
        program.read(Project(directory.resolve()))


def _has_another_program(directory: Path) -> bool:
    """Return whether the directory has a Pulumi project or a __main__.py that is not agentvm's."""
    found = [name for name in program.PROJECT_FILES if (directory / name).exists()]
    if not (main := directory / "__main__.py").exists():
        return bool(found)
    return b"AgentVm" not in main.read_bytes() or found[:1] not in ([], ["Pulumi.yaml"])


def create(stack: StackFiles, content: str) -> None:
    """Write the stack file and any project files that are missing. Existing project files are not overwritten."""
    root = stack.project.root
    if not (root / "Pulumi.yaml").exists():
        root.mkdir(parents=True, exist_ok=True)
        approval.record_new(root)
        # Name the project after its directory, since a shared backend would confuse two projects of the same name.
        name = re.sub(r"[^\w.-]", "-", root.name, flags=re.ASCII)[:90] or "agentvm"
        project = (data.PROGRAM / "Pulumi.yaml").read_text()
        project = project.replace("virtualenv: .venv", f"virtualenv: {program.OWN_ENVIRONMENT}")
        files.write(root / "Pulumi.yaml", re.sub(r"^name: .*", f'name: "{name}"', project))
    if not (root / "__main__.py").exists():
        files.write(root / "__main__.py", (data.PROGRAM / "__main__.py").read_text())
    git_ignore.append_missing_lines(root / ".gitignore", _GITIGNORE_LINES)
    files.write(stack.file.with_name(SCHEMA_FILE), schema_text())
    files.write(stack.file, SCHEMA_LINE + content)
    workflow.write_if_missing(root)
