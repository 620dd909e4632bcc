"""Sets up dev's home directory. Runs as dev, and reads the user's dotfiles as JSON from standard input."""

import binascii
import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path

HOME = Path.home()
SKELETON = Path("/etc/skel")
STATE = HOME / ".local/state/agentvm"
COPIED = STATE / "copied"  # The dotfiles copied so far, in sha256sum's format. code/inventory/home.py reads it too.
HEADING = "# version 1\n"


def read(path: Path) -> bytes | None:
    """Return the content of a readable regular file, or None. Reading a pipe would never end."""
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError:
        return None


def checksum(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def set_aside(path: Path) -> None:
    """Move a file out of the way and print its new path, so that nothing made in the guest is ever deleted."""
    if not os.path.lexists(path):
        return
    # A file at the path of STATE, or of one of its parents, cannot be moved into STATE, so it is renamed in place.
    aside = path if STATE.is_relative_to(path) else STATE / "replaced" / path.relative_to(HOME)
    aside = aside.with_name(f"{aside.name}.{os.urandom(4).hex()}")
    aside.parent.mkdir(parents=True, exist_ok=True)
    path.rename(aside)
    print(f"{path} was moved to {aside}")


def make_directory(path: Path) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        set_aside(path)
        path.mkdir()


def write(path: Path, content: bytes, mode: int) -> None:
    make_directory(path.parent)
    draft = path.with_name(".agentvm-draft")
    draft.unlink(missing_ok=True)
    draft.touch(mode, exist_ok=False)
    draft.write_bytes(content)
    draft.replace(path)


def copied_checksums() -> dict[str, str]:
    lines = (read(COPIED) or b"").decode(errors="replace").splitlines()
    return {name: digest for digest, found, name in (line.partition("  ./") for line in lines) if found}


def copy_in(name: str, content: bytes, mode: int, before: str | None) -> None:
    path = HOME / name
    present = checksum(read(path))
    if present not in (None, before) and before == checksum(content):
        return  # The guest edited its copy, and the user's original is unchanged, so keep the edit.
    if present is None or present not in (before, checksum(content)):
        set_aside(path)
    elif present == checksum(content) and path.stat().st_mode & 0o777 == mode:
        return
    write(path, content, mode)


def remove_if_unchanged(name: str, before: str) -> None:
    if checksum(read(HOME / name)) != before:
        return
    (HOME / name).unlink()
    with contextlib.suppress(OSError):  # Stop at the first parent that is not empty.
        for parent in Path(name).parents[:-1]:
            (HOME / parent).rmdir()


def copy_dotfiles() -> None:
    copies, before, lines = json.load(sys.stdin), copied_checksums(), [HEADING]
    for name in before.keys() - copies.keys():
        remove_if_unchanged(name, before[name])
    for name, copy in copies.items():
        content = binascii.a2b_base64(copy["content"])
        copy_in(name, content, 0o755 if copy["executable"] else 0o644, before.get(name))
        lines.append(f"{checksum(content)}  ./{name}\n")
    if (listing := "".join(lines).encode()) != read(COPIED):
        write(COPIED, listing, 0o644)
    for path in SKELETON.glob(".*"):
        if (stock := read(path)) is not None and not os.path.lexists(HOME / path.name):
            write(HOME / path.name, stock, 0o644)


def read_object(path: Path) -> dict[str, object] | None:
    try:
        value = json.loads(read(path) or b"")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def ensure_object(parent: dict[str, object], key: str) -> dict[str, object]:
    found = parent.get(key)
    parent[key] = child = found if isinstance(found, dict) else {}
    return child


def skip_claude_onboarding() -> None:
    path = HOME / ".claude.json"
    config = read_object(path)
    if config is None and os.path.lexists(path):
        set_aside(path)
        # The config is damaged. Recover the signed-in account from Claude Code's newest readable backup.
        backups = sorted(HOME.glob(".claude/backups/.claude.json.backup.*"), reverse=True)
        config = next(filter(None, map(read_object, backups)), None)
    config = config or {}
    work = ensure_object(ensure_object(config, "projects"), str(HOME / "work"))
    config["hasCompletedOnboarding"] = work["hasTrustDialogAccepted"] = True
    if config != read_object(path):  # Write only on a change, since Claude Code may be writing the file too.
        write(path, json.dumps(config, indent=2).encode(), 0o600)


if __name__ == "__main__":
    try:
        HOME.chmod(HOME.stat().st_mode | 0o700)
        make_directory(STATE)
        make_directory(HOME / "work")
        skip_claude_onboarding()
        copy_dotfiles()
    except OSError as error:
        sys.exit(f"dev cannot write in its home directory: {error}")
