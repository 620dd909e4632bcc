"""What git obeys without being asked: its settings and hooks, and the files that say where those are."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from agentvm import process
from agentvm.exposure import trace
from agentvm.guardrails.jail import hostile
from agentvm.guardrails.jail.view import View, links_in

# With what holds the place of each while it is missing. Git dies of an empty `commondir`; "." means what none does.
OBEYED = {"config": "", "config.worktree": "", "commondir": ".\n", "hooks": None, "modules": None, "worktrees": None}

_IDENTITY = ("user.name", "user.email")


def share_own_directory(view: View, project: Path) -> Path | None:
    """A linked work tree or a submodule commits to a directory outside itself, which is returned.

    A `.git` file can name any directory, so only one that names the project in return is shared.
    """
    directory = _pointer(project / ".git")
    if not directory or view.shows(directory) or not (directory / "HEAD").is_file():
        return None
    if _pointer(directory / "gitdir") == project / ".git" and directory.parent.name == "worktrees":
        directory = directory.parent.parent
    elif project not in [trace(directory / v)[1] for _, key, v in _settings(directory) if key == "core.worktree"]:
        return None
    view.share(directory)
    return directory


def protect(view: View, project: Path, entries: list[Path]) -> None:
    """`entries` are the project's `.git` directories and files."""
    trees: dict[Path, Path] = {}
    for entry in entries:
        if entry.is_symlink() or not os.path.lexists(entry / "HEAD"):  # A file, a placeholder, or missing.
            view.protect(entry)
        if (directory := entry if entry.is_dir() else _pointer(entry)) and directory.is_dir():
            trees[directory] = entry.parent
    common = {_pointer(directory / "commondir") or directory for directory in trees}
    directories = sorted({directory for directory in {*trees, *common} if view.writable(directory)})

    inner = [found for directory in directories for found in _inner(directory, project)]
    for directory in inner:
        view.share(directory)
    for directory in [*directories, *inner]:
        for name, placeholder in OBEYED.items():
            view.protect(directory / name, placeholder)
        if (directory / "gitdir").exists():
            view.protect(directory / "gitdir")
        _protect_hooks(view, directory / "hooks")
    for directory, tree in trees.items():
        _protect_named(view, directory, tree)


def identity(project: Path) -> bytes:
    """A .gitconfig with the user's name and address, and none of the helpers and tokens in their own."""
    values = {key: value for _, key, value in _settings(project / ".git") if key in _IDENTITY}
    quote = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    lines = [f'\t{key.removeprefix("user.")} = "{value.translate(quote)}"\n' for key, value in values.items()]
    return os.fsencode("[user]\n" + "".join(lines))


def _inner(directory: Path, project: Path) -> Iterator[Path]:
    """The git directories in this one that the project uses: its submodules', and its own linked work trees'."""
    found = [
        tree
        for tree in directory.glob("worktrees/*")
        if (entry := _pointer(tree / "gitdir")) and entry.is_relative_to(project)
    ]
    for parent, folders, names in os.walk(directory / "modules"):
        if "HEAD" in names:
            found.append(Path(parent))
            folders.clear()
    for inner in found:
        if trace(inner)[1] == inner:
            yield inner
            yield from _inner(inner, project)


def _protect_named(view: View, directory: Path, tree: Path) -> None:
    """Settings, the user's global ones too, can name hooks and more settings anywhere."""
    for origin, key, value in _settings(directory):
        view.protect(origin, "")
        named = Path(os.path.expanduser(value))  # noqa: PTH111 - Path's raises for an unknown user.
        if key == "core.hookspath" and value:
            _protect_hooks(view, tree / named)
        elif key.startswith(("include.", "includeif.")) and key.endswith(".path") and value:
            view.protect(origin.parent / named, "")
        elif key == "core.fsmonitor" and os.access(tree / named, os.X_OK) and value:
            view.protect(tree / named)


def _protect_hooks(view: View, hooks: Path) -> None:
    view.protect(hooks)
    for link in links_in(hooks) if view.shows(trace(hooks)[1]) else []:
        view.protect(link)


def _settings(directory: Path) -> list[tuple[Path, str, str]]:
    """Each with the file that it is in. Listing them runs nothing that they name."""
    if not shutil.which("git"):
        return []
    command = ["git", f"--git-dir={directory}", "config", "--list", "--includes", "--show-origin", "--null"]
    fields = os.fsdecode(process.run(command, check=False, timeout=20, cwd=Path("/")).stdout).split("\0")
    return [
        (Path("/", origin.removeprefix("file:")), *setting.partition("\n")[::2])
        for origin, setting in zip(fields[::2], fields[1::2], strict=False)
        if origin.startswith("file:")
    ]


def _pointer(file: Path) -> Path | None:
    """Where a `.git`, `gitdir` or `commondir` file leads."""
    named = os.fsdecode(hostile.read(file)).removeprefix("gitdir: ").rstrip("\r\n")
    return trace(file.parent / named)[1] if named and "\0" not in named else None
