"""Which files run by themselves, or decide what does, once they are checked out. It guides a review, no more."""

import re
import unicodedata
from fnmatch import translate

# Each pattern is tried on every part of a path.
_PATTERNS = {
    "CI": ".github .gitlab .gitlab-ci.y*ml .gitea .forgejo .circleci .buildkite .woodpecker* .ci .travis.yml "
    ".drone.yml jenkinsfile* azure-pipelines*.y*ml bitbucket-pipelines.yml cloudbuild.y*ml .readthedocs.y*ml",
    "agent settings": ".claude .claude-plugin claude.md claude.local.md agents.md .mcp.json .cursor .cursorrules "
    ".codex .gemini",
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
_MATCHERS = {reason: re.compile("|".join(map(translate, words.split()))) for reason, words in _PATTERNS.items()}
_MODES = {"120000": "symbolic link", "160000": "submodule"}
_EXECUTABLE = "100755"


def hazard(path: str, mode: str) -> str | None:
    """Why a change deserves a look. The mode is git's."""
    # As a file system that ignores case and invisible characters would read it.
    folded = "".join(char for char in unicodedata.normalize("NFKC", path).casefold() if char.isprintable())
    parts = folded.split("/")
    if mode in _MODES:
        return _MODES[mode]
    for reason, matcher in _MATCHERS.items():
        if any(map(matcher.match, parts)):
            return reason
    return "executable" if mode == _EXECUTABLE else None
