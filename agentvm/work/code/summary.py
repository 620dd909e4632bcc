"""Summarizes what merging a pulled commit would change. It reads no content, so git runs no diff program on it."""

import re
import unicodedata
from dataclasses import dataclass
from fnmatch import translate

from agentvm.text import escaped
from agentvm.work.code.repository import Repository

_MAX_COMMITS = 20
_MAX_FILES = 1000
_STATUSES = {"A": "added", "D": "deleted"}
# Files that run automatically once checked out, or control what runs. Each pattern is tried on every path component.
_RISKY_NAMES = {
    "CI": ".github .gitlab .gitlab-ci.y*ml .gitea .forgejo .circleci .buildkite .woodpecker* .ci .travis.yml "
    ".drone.yml jenkinsfile* azure-pipelines*.y*ml bitbucket-pipelines.yml cloudbuild.y*ml .readthedocs.y*ml",
    "agent settings": ".claude .claude-plugin claude.md claude.local.md agents.md .mcp.json .cursor .cursorrules "
    ".codex .gemini .agents agents.override.md .opencode opencode.json opencode.jsonc",
    "editor tasks": ".vscode *.code-workspace .idea .zed .devcontainer .devcontainer.json .dir-locals.el .exrc "
    ".vimrc .nvimrc .nvim.lua",
    "git settings": ".gitattributes .gitmodules .lfsconfig .gitconfig",
    "embedded repository": "head",
    "git hooks": ".husky .githooks .pre-commit-config.y*ml lefthook*.y*ml .lefthook* .lintstagedrc*",
    "shell environment": ".envrc .env .env.* mise.toml .mise* .tool-versions flake.nix shell.nix default.nix",
    "package scripts": "package.json .npmrc .yarnrc* .yarn .pnpmfile.cjs binding.gyp node_modules setup.py setup.cfg "
    "pyproject.toml *.pth sitecustomize.py .venv cargo.toml build.rs .cargo gemfile *.gemspec composer.json",
    "dependencies": "*.lock package-lock.json npm-shrinkwrap.json pnpm-lock.yaml requirements*.txt go.mod",
    "build scripts": "makefile gnumakefile *.mk justfile taskfile.y*ml rakefile cmakelists.txt configure *.gradle "
    "*.gradle.kts gradlew gradle mvnw .mvn pom.xml *.csproj tox.ini noxfile.py conftest.py *.config.*js *.config.*ts "
    ".eslintrc* dockerfile* compose.y*ml docker-compose*.y*ml vagrantfile pulumi.y*ml pulumi.*.y*ml .agentvm",
}
_MATCHERS = {reason: re.compile("|".join(map(translate, names.split()))) for reason, names in _RISKY_NAMES.items()}
_RISKY_MODES = {"120000": "symbolic link", "160000": "submodule"}
_EXECUTABLE_MODE = "100755"


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str


@dataclass(frozen=True)
class FileChange:
    path: str
    status: str
    flag: str | None  # Why the file deserves a close review, if it does.


@dataclass(frozen=True)
class Summary:
    """The commits and files on one pulled ref, safe to print. The lists are truncated, but the counts are complete."""

    ref: str
    commit: str
    commit_count: int
    commits: list[Commit]
    file_count: int
    flagged_count: int
    files: list[FileChange]  # Flagged files come first.
    submodule: str | None = None  # The submodule that the ref belongs to, if it is not the top repository's.
    store: str | None = None  # That submodule's git directory on this computer.
    since: str | None = None  # The commit of that submodule that the summary is relative to.


def summarize(repository: Repository, ref: str, commit: str, head: str) -> Summary:
    """Summarize what merging `commit` into `head` would add. An empty `head` stands for an empty history."""
    span = [commit, f"^{head}"] if head else [commit]
    log = repository.read("rev-list", f"-{_MAX_COMMITS}", "--no-commit-header", "--format=%H %<(100,trunc)%s", *span)
    titles = (line.partition(b" ") for line in log.split(b"\n")[:-1])
    commits = [Commit(escaped(name), escaped(subject.rstrip(b" "))) for name, _, subject in titles]
    bases = repository.text("merge-base", "--all", head, commit, missing_ok=True).split() if head else []
    changes: dict[bytes, FileChange] = {}
    for base in bases or [repository.empty_tree()]:
        changes |= _changed_files(repository, base, commit)
    files = sorted(changes.values(), key=lambda change: (not change.flag, change.path))
    count, flagged = int(repository.text("rev-list", "--count", *span)), sum(bool(change.flag) for change in files)
    return Summary(ref, commit, count, commits, len(files), flagged, files[:_MAX_FILES])


def _changed_files(repository: Repository, base: str, commit: str) -> dict[bytes, FileChange]:
    fields = repository.read("diff-tree", "-r", "-z", "--raw", "--ignore-submodules=none", base, commit).split(b"\0")
    changes = {}
    for header, path in zip(fields[:-1:2], fields[1::2], strict=True):
        _, mode, _, _, status = header.decode().split()
        flag = review_reason(path.decode(errors="replace"), mode)
        changes[path] = FileChange(escaped(path), _STATUSES.get(status, "changed"), flag)
    return changes


def review_reason(path: str, mode: str) -> str | None:
    """Return why a changed file, with this git mode, deserves a close review, or None. This is only a guide."""
    # Normalize the path, because some file systems ignore case and invisible characters in names.
    folded = "".join(char for char in unicodedata.normalize("NFKC", path).casefold() if char.isprintable())
    parts = folded.split("/")
    if mode in _RISKY_MODES:
        return _RISKY_MODES[mode]
    for reason, matcher in _MATCHERS.items():
        if any(map(matcher.match, parts)):
            return reason
    return "executable" if mode == _EXECUTABLE_MODE else None
