"""A stack with its lists, as it is now or as a git revision has it. Nothing from the revision is run."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agentvm import process
from agentvm.errors import InputError
from agentvm.policy.diff import Version
from agentvm.project import forges
from agentvm.project.layout import Project, StackFiles
from agentvm.spec import names, parse_stack, read_settings
from agentvm.spec.values import shown
from agentvm.text import tail

_PRESETS = "firewall/allow"
_LIST = re.compile(rf"({_PRESETS}|firewall/forges)/[^/]+\.txt")
_PLAIN_FILE = ("100644", "100755")


def current(files: StackFiles) -> Version:
    own = (files.project.root / _PRESETS).glob("*.txt")
    presets = names.presets() | {path.stem: _preset(path) for path in own}
    try:
        settings = read_settings(files.file.read_bytes())
        _spell_out(settings, {name: presets[name] for name in presets.keys() - names.presets().keys()})
        stack = parse_stack(settings)
    except InputError as error:
        raise InputError(f"{files.file.name}: {error.cause}", error.fix) from None
    return Version(stack, forges.load(files.project), presets)


def at(files: StackFiles, revision: str) -> Version | None:
    """None where the revision has no such stack."""
    root = files.project.root
    stack_file = files.file.relative_to(root).as_posix()
    # Git gives and takes paths from the working directory, so the project can be anywhere in the repository.
    listing = _git(root, "ls-tree", "-r", "-z", _commit(root, revision), "--", stack_file, "firewall")
    with tempfile.TemporaryDirectory(prefix="agentvm-") as directory:
        then = StackFiles(Project(Path(directory)), files.name)
        for about, _, path in (entry.partition("\t") for entry in listing.decode(errors="replace").split("\0")):
            if path != stack_file and not _LIST.fullmatch(path):
                continue
            mode, _, blob = about.split()
            if mode not in _PLAIN_FILE:
                raise InputError(f"at {revision}: {path} is a link", "name a revision at which it is a file")
            (copy := then.project.root / path).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(_git(root, "cat-file", "blob", blob))
        try:
            return current(then) if then.file.exists() else None
        except InputError as error:
            cause = error.cause.replace(f"{directory}/", "")
            raise InputError(f"at {revision}: {cause}", "name a revision at which the stack is valid") from None


def _commit(root: Path, revision: str) -> str:
    inside = process.run(["git", "rev-parse", "--git-dir"], cwd=root, check=False)
    if inside.returncode:
        raise InputError(f"git cannot read {root}: {tail(inside.stderr)}", "keep the project in a git repository")
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    found = process.run(command, cwd=root, check=False)
    if not re.fullmatch(rb"[0-9a-f]+\n", found.stdout) or found.returncode:
        raise InputError(f"{shown(revision)} is no commit of this repository", "name one, such as HEAD or origin/main")
    return found.stdout.decode().strip()


def _git(root: Path, *arguments: str) -> bytes:
    return process.run(["git", *arguments], cwd=root).stdout


def _preset(path: Path) -> tuple[str, ...]:
    return tuple(re.sub("#.*", "", path.read_text(errors="replace")).split())


def _spell_out(settings: dict[str, Any], presets: Mapping[str, tuple[str, ...]]) -> None:
    """Put its names in the place of each preset that this agentvm does not have, and so would refuse."""
    guests = settings.get("guests")
    for guest in guests.values() if presets and isinstance(guests, dict) else ():
        if isinstance(guest, dict) and (allow := guest.get("allow")):
            entries = allow if isinstance(allow, list) else [allow]
            words = [word for entry in entries if entry for word in str(entry).replace(",", " ").split()]
            guest["allow"] = [name for word in words for name in presets.get(word.lower(), (word,))]
