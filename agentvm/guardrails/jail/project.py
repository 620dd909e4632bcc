"""The project: writable, less what Claude Code, git and agentvm would obey outside the jail."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from agentvm.exposure import trace
from agentvm.guardrails.jail import git
from agentvm.guardrails.jail.view import View, links_in

CLAUDE_SETTINGS = (".claude", ".mcp.json")


@dataclass
class Survey:
    claude: list[Path] = field(default_factory=list)
    git: list[Path] = field(default_factory=list)
    bare: list[Path] = field(default_factory=list)  # Git takes these for repositories when it is run in them.
    private: list[Path] = field(default_factory=list)

    def obeyed(self) -> list[Path]:
        return [*self.git, *self.bare, *self.claude, *self.private]


def survey(project: Path) -> Survey:
    found = Survey()
    for parent, folders, files in os.walk(project):
        here, names = Path(parent), {*folders, *files}
        if "node_modules" not in here.relative_to(project).parts:  # Packages ship theirs, and npm has to remove them.
            found.claude += [here / name for name in CLAUDE_SETTINGS if name in names]
        found.git += [here / ".git"] if ".git" in names else []
        # It is usually a link to the state directory. The link can be replaced, but agentvm does not go by it.
        found.private += [trace(here / ".agentvm")[1]] if ".agentvm" in names else []
        if "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names):
            found.bare.append(here)
        folders[:] = [name for name in folders if name not in (".git", ".agentvm")]
    return found


def protect(view: View, project: Path, found: Survey) -> None:
    # Where one is missing an empty directory holds its place, even for .mcp.json, since git lists and commits none.
    for settings in [*(project / name for name in CLAUDE_SETTINGS), *found.claude]:
        view.protect(settings)
        for link in links_in(settings):
            view.protect(link)
    git.protect(view, project, list(dict.fromkeys([project / ".git", *found.git])))
    for private in found.private:
        if not private.is_symlink():  # The jail may replace the link: agentvm goes by its own list of projects.
            view.protect(private)
        view.hide(private)
