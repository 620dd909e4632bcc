"""Sends a repository's HEAD, and optionally its uncommitted changes, to a guest."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from agentvm.errors import FailedError, InputError
from agentvm.guest.ssh.transport import Transport, bad_reply
from agentvm.work.code import remote, withheld
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import PACK_OBJECTS, Repository, encode_lines

# For each reply of cloud-init/code/receive.sh, why the guest's work tree was not updated. None means that it was.
_OBSTACLES = {
    "applied": None,
    "ahead": "has commits of its own",
    "dirty": "has uncommitted changes of its own",
    "busy": "is in the middle of a merge or the like, or has the branch in another work tree",
    "ignored": "has files in the way, such as ignored ones",
}


@dataclass(frozen=True)
class Pushed:
    name: str
    branch: str | None
    commit: str | None
    uncommitted: str | None
    obstacle: str | None  # Why the guest's branch and work tree were not updated. The commits arrive either way.
    notes: list[str]
    held_back: dict[str, str]  # The paths that were withheld, each with the kind of credential that it seems to be.


def push(
    repository: Repository,
    guest: Transport,
    ledger: Ledger,
    *,
    name: str | None = None,
    dirty: bool = False,
    send: Sequence[str] = (),
) -> Pushed:
    """Push to ~/work/NAME. `send` names uncommitted files to include even though they look like credentials."""
    if send and not dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    name = ledger.name_for(repository, name)
    known = ledger.local_commits(repository)
    in_guest = remote.survey(guest, known, name).get(name, remote.WorkEntry())
    if in_guest.is_repository:
        ledger.refuse_name_clash(repository, name)
    branch, head = repository.branch(), repository.head()
    changes, held_back = "", {}
    if dirty:
        with repository.staging() as staging:
            held_back = withheld.withhold(staging, send)
            changes = staging.commit_index()
    commits = [commit for commit in (head, changes) if commit]
    # A shallow clone in the guest may lack the ancestors of its commits, so it is sent the whole history.
    common = set() if in_guest.shallow else repository.commits_among(in_guest.common & known)
    shallow = repository.git_path("shallow")
    shallow_commits = shallow.read_text() if shallow.exists() else ""
    revisions = encode_lines([*commits, *(f"^{commit}" for commit in common)])
    with tempfile.TemporaryFile() as pack:
        repository.stream(PACK_OBJECTS, revisions, pack, limit=sys.maxsize)
        pack.seek(0)
        object_format = repository.text("rev-parse", "--show-object-format")
        reply = remote.run_script(guest, "receive", [name, object_format, branch, head, changes, shallow_commits], pack)
    status = reply.strip().decode(errors="replace")
    if status == "occupied":
        raise FailedError(f"~/work/{name} in {guest.alias} exists, and is no repository", "choose another with --name")
    if status not in _OBSTACLES:
        raise bad_reply(guest)
    ledger.record_commits(repository, name, commits)
    notes = _omission_notes(repository, commits[-1]) if commits else ["There are no commits yet."]
    if not dirty and not repository.is_bare and repository.read("status", "--porcelain", "--ignore-submodules"):
        notes.append("Uncommitted changes were not sent; --dirty sends them.")
    if held_back:
        listed = ", ".join(f"{withheld.printable_path(path)} ({kind})" for path, kind in held_back.items())
        notes.append(f"Held back as credentials: {listed}. `--send PATH` sends one.")
    return Pushed(name, branch or None, head or None, changes or None, _OBSTACLES[status], notes, held_back)


def _omission_notes(repository: Repository, commit: str) -> list[str]:
    notes = []
    if b"\x00160000 " in b"\0" + repository.read("ls-tree", "-r", "-z", commit):
        notes.append("Submodules were not sent: their directories are empty. Push each as a repository of its own.")
    if repository.read("grep", "-l", "filter=lfs", commit, "--", ":(glob)**/.gitattributes", missing_ok=True):
        notes.append("Git LFS files were sent as pointers, without their content.")
    return notes
