"""Stops a jail from changing the project files that tell git, Claude Code or agentvm what to run outside the jail."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from agentvm import process
from agentvm.exposure import real_path
from agentvm.guardrails.jail import untrusted
from agentvm.guardrails.jail.view import View, links_in

CLAUDE_SETTINGS = (".claude", ".mcp.json")
# Maps each protected name in a git directory to what is created if it is missing: file contents, or None for a folder.
# `commondir` gets "." because git fails if that file is empty, but treats "." as if the file did not exist.
GIT_PATHS = {"config": "", "config.worktree": "", "commondir": ".\n", "hooks": None, "modules": None, "worktrees": None}


@dataclass
class SensitivePaths:
    claude: list[Path] = field(default_factory=list)
    git: list[Path] = field(default_factory=list)
    bare_repositories: list[Path] = field(default_factory=list)
    agentvm_state: list[Path] = field(default_factory=list)

    def all(self) -> list[Path]:
        return [*self.git, *self.bare_repositories, *self.claude, *self.agentvm_state]


def find_sensitive_paths(project: Path) -> SensitivePaths:
    """Search the project for git repositories, Claude Code's settings and agentvm's state directories."""
    paths = SensitivePaths()
    for parent, folders, files in os.walk(project):
        here, names = Path(parent), {*folders, *files}
        # Some npm packages include Claude Code settings, and npm must be able to delete them.
        if "node_modules" not in here.relative_to(project).parts:
            paths.claude += [here / name for name in CLAUDE_SETTINGS if name in names]
        paths.git += [here / ".git"] if ".git" in names else []
        # .agentvm is usually a link to the project's state. Only the target needs protecting: agentvm finds the
        # state through its own registry of projects, so a jail gains nothing by redirecting the link.
        paths.agentvm_state += [real_path(here / ".agentvm")] if ".agentvm" in names else []
        if "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names):
            paths.bare_repositories.append(here)
        folders[:] = [name for name in folders if name not in (".git", ".agentvm")]
    return paths


def protect_sensitive_paths(view: View, project: Path, paths: SensitivePaths) -> None:
    # A mount needs an existing path, so a missing one (even .mcp.json) becomes an empty directory, which git ignores.
    for settings in [*(project / name for name in CLAUDE_SETTINGS), *paths.claude]:
        for path in [settings, *links_in(settings)]:
            view.protect(path)
    _protect_repositories(view, project, list(dict.fromkeys([project / ".git", *paths.git])))
    for directory in paths.agentvm_state:
        if not directory.is_symlink():
            view.protect(directory)
        view.hide(directory)


def external_git_directory(view: View, project: Path) -> Path | None:
    """If the project is a linked work tree or a submodule, return the outside git directory that it commits to.

    A `.git` file can name any directory, so return None unless that directory also points back to the project.
    """
    directory = _read_git_pointer(project / ".git")
    if not directory or view.is_visible(directory) or not (directory / "HEAD").is_file():
        return None
    if _read_git_pointer(directory / "gitdir") == project / ".git" and directory.parent.name == "worktrees":
        return directory.parent.parent
    trees = [real_path(directory / value) for _, key, value in _git_config(directory) if key == "core.worktree"]
    return directory if project in trees else None


def minimal_gitconfig(project: Path) -> bytes:
    """Return a .gitconfig with only the user's name and email, leaving out their credential helpers and tokens."""
    values = {key: value for _, key, value in _git_config(project / ".git") if key in ("user.name", "user.email")}
    quote = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    lines = [f'\t{key.removeprefix("user.")} = "{value.translate(quote)}"\n' for key, value in values.items()]
    return os.fsencode("[user]\n" + "".join(lines))


def _protect_repositories(view: View, project: Path, entries: list[Path]) -> None:
    """Protect the settings and hooks of each repository. `entries` are the project's `.git` directories and files."""
    work_trees: dict[Path, Path] = {}
    for entry in entries:
        if entry.is_symlink() or not os.path.lexists(entry / "HEAD"):  # A link, a pointer file, or no repository.
            view.protect(entry)
        if (directory := entry if entry.is_dir() else _read_git_pointer(entry)) and directory.is_dir():
            work_trees[directory] = entry.parent
    common = {_read_git_pointer(directory / "commondir") or directory for directory in work_trees}
    directories = sorted(filter(view.is_writable, {*work_trees, *common}))

    nested = [inner for directory in directories for inner in _nested_git_directories(directory, project)]
    for directory in nested:
        view.allow_write(directory)
    for directory in [*directories, *nested]:
        for name, placeholder in GIT_PATHS.items():
            view.protect(directory / name, placeholder)
        if (directory / "gitdir").exists():
            view.protect(directory / "gitdir")
        _protect_hooks(view, directory / "hooks")
    for directory, work_tree in work_trees.items():
        _protect_paths_in_git_config(view, directory, work_tree)


def _nested_git_directories(directory: Path, project: Path) -> Iterator[Path]:
    """Yield the git directories inside `directory` that belong to submodules or to work trees in the project."""
    candidates = [
        tree
        for tree in directory.glob("worktrees/*")
        if (entry := _read_git_pointer(tree / "gitdir")) and entry.is_relative_to(project)
    ]
    for parent, folders, names in os.walk(directory / "modules"):
        if "HEAD" in names:
            candidates.append(Path(parent))
            folders.clear()
    for candidate in candidates:
        if real_path(candidate) == candidate:
            yield candidate
            yield from _nested_git_directories(candidate, project)


def _protect_paths_in_git_config(view: View, directory: Path, work_tree: Path) -> None:
    """Protect each git config file, including the user's global one, and the hooks and includes that it names."""
    for origin, key, value in _git_config(directory):
        view.protect(origin, "")
        path = Path(os.path.expanduser(value))  # noqa: PTH111 - Path.expanduser() raises for an unknown user.
        if key == "core.hookspath" and value:
            _protect_hooks(view, work_tree / path)
        elif key.startswith(("include.", "includeif.")) and key.endswith(".path") and value:
            view.protect(origin.parent / path, "")
        elif key == "core.fsmonitor" and os.access(work_tree / path, os.X_OK) and value:
            view.protect(work_tree / path)


def _protect_hooks(view: View, hooks: Path) -> None:
    view.protect(hooks)
    for link in links_in(hooks) if view.is_visible(real_path(hooks)) else []:
        view.protect(link)


def _git_config(directory: Path) -> list[tuple[Path, str, str]]:
    """Return (file, key, value) for each git setting. This is safe in an untrusted repository: git only lists them."""
    if not shutil.which("git"):
        return []
    command = ["git", f"--git-dir={directory}", "config", "--list", "--includes", "--show-origin", "--null"]
    fields = os.fsdecode(process.run(command, check=False, timeout=20, cwd=Path("/")).stdout).split("\0")
    return [
        (Path("/", origin.removeprefix("file:")), *setting.partition("\n")[::2])
        for origin, setting in zip(fields[::2], fields[1::2], strict=False)
        if origin.startswith("file:")
    ]


def _read_git_pointer(file: Path) -> Path | None:
    """Return the real path named in a `.git`, `gitdir` or `commondir` file, or None if it names no path."""
    target = os.fsdecode(untrusted.read(file)).removeprefix("gitdir: ").rstrip("\r\n")
    return real_path(file.parent / target) if target and "\0" not in target else None
