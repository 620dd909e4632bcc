"""Loading a stack and its firewall lists from the working tree or a git revision, without running project code."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentvm import data, process
from agentvm.errors import InputError
from agentvm.policy.access import StackVersion
from agentvm.project import forges, shared_settings
from agentvm.project.layout import Project, StackFiles
from agentvm.spec import names, parse_stack
from agentvm.spec.values import quote
from agentvm.text import tail

_PRESETS_DIRECTORY = "firewall/allow"
_SHARED_FILES = (
    rf"({_PRESETS_DIRECTORY}|firewall/forges)/[^/]+\.txt|pins\.json|patches\.json|stacks/[^/]+\.shared\.yaml"
)
_REGULAR_FILE_MODES = ("100644", "100755")
_MAX_COPY_BYTES = 4 << 20


def current(
    files: StackFiles, held_slots: Mapping[str, int] | None = None, *, origin: Project | None = None
) -> StackVersion:
    """Return the stack, its git hosts' addresses and its presets (named allowlists), read from the project's files.

    If those files are a `copy_of` another project, pass that one as `origin`.
    """
    presets = _presets(files.project, origin or files.project)
    try:
        settings = _settings(files)
        _expand_presets(settings, {name: presets[name] for name in presets.keys() - names.presets().keys()})
        stack = parse_stack(settings, held_slots)
    except InputError as error:
        raise InputError(f"{files.file.name}: {error.cause}", error.fix) from None
    return StackVersion(stack, forges.load(files.project), presets)


def guests_that_set_slots(files: StackFiles) -> set[str]:
    """Return the guests for which a valid stack file has a `slot` key."""
    return {name for name, keys in (_settings(files).get("guests") or {}).items() if keys and keys.get("slot")}


def at_revision(files: StackFiles, revision: str) -> StackVersion | None:
    """Return the stack and its firewall lists at a git revision, or None if the revision has no such stack."""
    with copy_of(files.project, revision, files.name) as copy:
        old = StackFiles(copy, files.name)
        try:
            return current(old, origin=files.project) if old.file.exists() else None
        except InputError as error:
            raise InputError(error_at(revision, copy, error), "name a revision at which the stack is valid") from None


@contextmanager
def copy_of(project: Project, revision: str, stack: str | None) -> Iterator[Project]:
    """Yield a temporary project with a revision's lists and pins, and the files of one stack, or of all if None."""
    root, name = project.root, re.escape(stack) if stack else "[^/]+"
    wanted = re.compile(rf"{_SHARED_FILES}|stacks/(Pulumi\.{name}\.yaml|{name}\.computers\.json)")
    # ls-tree's paths are relative to the working directory, so the project can be anywhere in the repository.
    paths = ("stacks", "firewall", "pins.json", "patches.json")
    listing = _git(root, "ls-tree", "-r", "-l", "-z", resolve_commit(root, revision), "--", *paths)
    with tempfile.TemporaryDirectory(prefix="agentvm-") as directory:
        for metadata, _, path in (entry.partition("\t") for entry in listing.decode(errors="replace").split("\0")):
            # git lists a link to a directory, and none of the files behind it, which would then go unreviewed.
            if not wanted.fullmatch(path) and path not in (*paths, _PRESETS_DIRECTORY, "firewall/forges"):
                continue
            mode, _, blob, size = metadata.split()
            if mode not in _REGULAR_FILE_MODES:
                raise InputError(f"at {revision}: {quote(path)} is a link", "name a revision at which it is not")
            if int(size) > _MAX_COPY_BYTES:
                raise InputError(f"at {revision}: {quote(path)} is over {_MAX_COPY_BYTES >> 20} MiB", "shorten it")
            (copy := Path(directory, path)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_git(root, "cat-file", "blob", blob))
        yield Project(Path(directory))


def error_at(revision: str, copy: Project, error: InputError) -> str:
    """Return the cause of an error in a `copy_of` a revision, with the revision in place of the temporary path."""
    return f"at {revision}: {error.cause.replace(f'{copy.root}/', '')}"


def resolve_commit(root: Path, revision: str) -> str:
    inside = process.run(["git", "rev-parse", "--git-dir"], cwd=root, check=False)
    if inside.returncode:
        raise InputError(f"git cannot read {root}: {tail(inside.stderr)}", "keep the project in a git repository")
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    found = process.run(command, cwd=root, check=False)
    if not re.fullmatch(rb"[0-9a-f]+\n", found.stdout) or found.returncode:
        raise InputError(f"{quote(revision)} is no commit of this repository", "name one, such as HEAD or origin/main")
    return found.stdout.decode().strip()


def split_range(root: Path, text: str) -> tuple[str, str | None]:
    """Return the two sides of `A`, `A..B` or `A...B`, as git means them. None stands for the working tree."""
    if not (found := re.fullmatch(r"(.*?)(\.{2,3})(.*)", text)):
        return text, None
    old, new = found[1] or "HEAD", found[3] or "HEAD"
    if found[2] == "..":
        return old, new
    commits = [resolve_commit(root, each) for each in (old, new)]
    if not (base := process.run(["git", "merge-base", *commits], cwd=root, check=False).stdout.decode().strip()):
        raise InputError(f"{quote(old)} and {quote(new)} share no commit", "fetch more history, or use two dots")
    return base, new


def changed_files(root: Path, old: str, new: str | None) -> set[Path]:
    """Return the absolute path of each file in the repository that differs. None stands for the working tree."""
    commits = [resolve_commit(root, each) for each in (old, new) if each]
    top = Path(os.fsdecode(_git(root, "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    listing = _git(top, "diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", *commits, "--")
    if not new:
        listing += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return {top / os.fsdecode(name) for name in listing.split(b"\0") if name}


def _git(root: Path, *arguments: str) -> bytes:
    return process.run(["git", *arguments], cwd=root).stdout


def _settings(files: StackFiles) -> dict[str, Any]:
    return shared_settings.of_stack(files.file)


def _presets(project: Project, origin: Project) -> dict[str, tuple[str, ...]]:
    """Return agentvm's presets together with those in the project's firewall/allow/."""
    presets = dict(names.presets())
    # `up` uses agentvm's own files, so another project's file of the same name must not hide what a preset allows.
    is_agentvm = (origin.root / "firewall").resolve() == data.FIREWALL.resolve()
    for path in (project.root / _PRESETS_DIRECTORY).glob("*.txt"):
        listed = re.sub("#.*", "", path.read_text("utf-8-sig", errors="replace")).split()
        presets[path.stem] = (*(() if is_agentvm else presets.get(path.stem, ())), *listed)
    return presets


def _expand_presets(settings: dict[str, Any], presets: Mapping[str, tuple[str, ...]]) -> None:
    """In `allow`, replace each project-defined preset with its domains. `parse_stack` knows only built-in presets."""
    guests = settings.get("guests")
    for guest in guests.values() if presets and isinstance(guests, dict) else ():
        if isinstance(guest, dict) and (allow := guest.get("allow")):
            entries = allow if isinstance(allow, list) else [allow]
            words = [word for entry in entries if entry for word in str(entry).replace(",", " ").split()]
            guest["allow"] = [name for word in words for name in presets.get(word.lower(), (word,))]
