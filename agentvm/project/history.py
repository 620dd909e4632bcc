"""Loading a stack and its firewall lists from the working tree or a git revision, without running project code."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentvm import process
from agentvm.errors import InputError
from agentvm.policy.diff import StackVersion
from agentvm.project import forges
from agentvm.project.layout import Project, StackFiles
from agentvm.spec import names, parse_stack, read_settings
from agentvm.spec.values import quote
from agentvm.text import tail

_PRESETS_DIRECTORY = "firewall/allow"
_LIST_PATH = re.compile(rf"({_PRESETS_DIRECTORY}|firewall/forges)/[^/]+\.txt")
_REGULAR_FILE_MODES = ("100644", "100755")


def current(files: StackFiles) -> StackVersion:
    """Return the stack, its git hosts' addresses and its presets (named allowlists), read from the working tree."""
    presets = dict(names.presets())
    for path in (files.project.root / _PRESETS_DIRECTORY).glob("*.txt"):
        presets[path.stem] = tuple(re.sub("#.*", "", path.read_text("utf-8-sig", errors="replace")).split())
    try:
        settings = read_settings(files.file.read_bytes())
        _expand_presets(settings, {name: presets[name] for name in presets.keys() - names.presets().keys()})
        stack = parse_stack(settings)
    except InputError as error:
        raise InputError(f"{files.file.name}: {error.cause}", error.fix) from None
    return StackVersion(stack, forges.load(files.project), presets)


def at_revision(files: StackFiles, revision: str) -> StackVersion | None:
    """Return the stack and its firewall lists at a git revision, or None if the revision has no such stack."""
    root = files.project.root
    stack_file = files.file.relative_to(root).as_posix()
    # ls-tree's paths are relative to the working directory, so the project can be anywhere in the repository.
    listing = _git(root, "ls-tree", "-r", "-z", _resolve_commit(root, revision), "--", stack_file, "firewall")
    with tempfile.TemporaryDirectory(prefix="agentvm-") as directory:
        snapshot = StackFiles(Project(Path(directory)), files.name)
        for metadata, _, path in (entry.partition("\t") for entry in listing.decode(errors="replace").split("\0")):
            if path != stack_file and not _LIST_PATH.fullmatch(path):
                continue
            mode, _, blob = metadata.split()
            if mode not in _REGULAR_FILE_MODES:
                raise InputError(f"at {revision}: {path} is a link", "name a revision at which it is a file")
            (copy := snapshot.project.root / path).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_git(root, "cat-file", "blob", blob))
        try:
            return current(snapshot) if snapshot.file.exists() else None
        except InputError as error:
            cause = error.cause.replace(f"{directory}/", "")
            raise InputError(f"at {revision}: {cause}", "name a revision at which the stack is valid") from None


def _resolve_commit(root: Path, revision: str) -> str:
    inside = process.run(["git", "rev-parse", "--git-dir"], cwd=root, check=False)
    if inside.returncode:
        raise InputError(f"git cannot read {root}: {tail(inside.stderr)}", "keep the project in a git repository")
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    found = process.run(command, cwd=root, check=False)
    if not re.fullmatch(rb"[0-9a-f]+\n", found.stdout) or found.returncode:
        raise InputError(f"{quote(revision)} is no commit of this repository", "name one, such as HEAD or origin/main")
    return found.stdout.decode().strip()


def _git(root: Path, *arguments: str) -> bytes:
    return process.run(["git", *arguments], cwd=root).stdout


def _expand_presets(settings: dict[str, Any], presets: Mapping[str, tuple[str, ...]]) -> None:
    """In `allow`, replace each project-defined preset with its domains. `parse_stack` knows only built-in presets."""
    guests = settings.get("guests")
    for guest in guests.values() if presets and isinstance(guests, dict) else ():
        if isinstance(guest, dict) and (allow := guest.get("allow")):
            entries = allow if isinstance(allow, list) else [allow]
            words = [word for entry in entries if entry for word in str(entry).replace(",", " ").split()]
            guest["allow"] = [name for word in words for name in presets.get(word.lower(), (word,))]
