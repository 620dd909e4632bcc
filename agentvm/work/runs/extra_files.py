"""Moves the files that git does not: a repository's `files` into a run's checkout, and its `artifacts` back."""

import os
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from agentvm import files
from agentvm.errors import InputError
from agentvm.guest.ssh.transport import Transport
from agentvm.project import Project
from agentvm.text import escaped
from agentvm.work.code import remote
from agentvm.work.copying import stream, transfer
from agentvm.work.runs.record import Artifact, Record
from agentvm.work.runs.sources import Source

FROM_TESTS = "from-tests"

_GATHERED = ".cache/agentvm-artifacts/."
_MAX_NOTES = 10


def find(source: Source, project: Project) -> dict[str, Path]:
    """Return each file to send, by its path in the checkout. A URL's files are in the project's directory."""
    top, found = project.root if source.url else source.path, {}
    entries = source.declared.files if source.declared else ()
    tracked = set(source.repository.text("ls-files", "-z").split("\0")) if entries and not source.url else set()
    for entry in entries:
        key = f"repos.{source.name}.files: {entry}"
        # A link that the repository commits could lead to any file of the user's.
        names = {str(path) for path in (PurePosixPath(entry), *PurePosixPath(entry).parents)}
        if names & tracked:
            raise InputError(f"{key} is tracked by git", "list only files that git ignores")
        try:
            listed = stream.scan([str(top / entry)], stream.MAX_BYTES)
        except (stream.RefusedError, OSError) as error:
            raise InputError(f"{key}: {stream.explain(error)}", "create it, or take it off the list") from None
        for parts in (each.parts for each in listed if each.is_file):
            if "\n" in (name := str(PurePosixPath(entry, *parts))):
                raise InputError(f"{key}: {name!r} has a line break, so git cannot ignore it", "rename that file")
            found[name] = top / name
    # A directory may also hold tracked files, and git sends those.
    return {name: path for name, path in found.items() if name not in tracked}


def send(home: Transport, checkout: str, source: Source, project: Project) -> None:
    if not (found := find(source, project)):
        return
    with tempfile.TemporaryFile(buffering=0) as packed:
        with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
            for name, path in found.items():
                archive.add(path, name)
        packed.seek(0)
        remote.run_script(home, "workspace", ["receive-files", checkout], packed)


def fetch_artifacts(home: Transport, record: Record, patterns: Sequence[str], directory: Path) -> bool:
    """Bring the files that match into `directory` and the record. Return whether the agent wrote any of them."""
    name = record.checkout.name
    is_new = remote.run_script(home, "result", ["gather", name, ".", *patterns]).strip() == b"new"
    files.remove(directory)  # An interrupted collection may have left some.
    directory.mkdir(0o700)
    left_out = list(transfer.from_guest(home, [_GATHERED], str(directory), overwrite=False).left_out.items())
    record.notes += [f"The artifact {Path(path).name} was left out: {why}" for path, why in left_out[:_MAX_NOTES]]
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    files.sync(*paths, directory)  # The guest may delete its own after the next call.
    names = [path.relative_to(directory) for path in paths]
    record.artifacts = [Artifact(path=escaped(bytes(each)), size=(directory / each).stat().st_size) for each in names]
    own = b"".join(os.fsencode(each) + b"\0" for each in names if each.parts[0] != FROM_TESTS)
    remote.run_script(home, "result", ["saved", name], own)
    return is_new and bool(own)
