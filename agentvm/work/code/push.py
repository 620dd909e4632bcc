"""Send a repository's HEAD to a guest."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

from agentvm.errors import FailedError, InputError
from agentvm.guest.ssh.transport import Transport, nonsense
from agentvm.work.code import remote, withheld
from agentvm.work.code.ledger import Ledger
from agentvm.work.code.repository import Repository, as_input

# The words of cloud-init/code/receive.sh.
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
    obstacle: str | None  # Why the guest's branch and work tree were left alone. The commits arrive regardless.
    notes: list[str]
    held_back: dict[str, str]  # What each seems to be, by its path.


def push(
    repository: Repository,
    guest: Transport,
    ledger: Ledger,
    *,
    name: str | None = None,
    dirty: bool = False,
    send: Sequence[str] = (),
) -> Pushed:
    """`send` names uncommitted files that are to go though they look like credentials."""
    if send and not dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    name = ledger.name_for(repository, name)
    there = remote.survey(guest, held := ledger.held(repository), name).get(name, remote.Entry())
    if there.is_repository:
        ledger.refuse_namesake(repository, name)
    branch, head = repository.branch(), repository.head()
    changes, held_back = _uncommitted(repository, send) if dirty else ("", {})
    commits = [commit for commit in (head, changes) if commit]
    # A shallow repository can have a commit without its ancestors.
    common = set() if there.shallow else repository.commits_among(there.has & held)
    boundary = shallow.read_text() if (shallow := repository.git_path("shallow")).exists() else ""
    revisions = as_input([*commits, *(f"^{commit}" for commit in common)])
    with tempfile.TemporaryFile() as pack:
        packing = ("pack-objects", "--quiet", "--revs", "--delta-base-offset", "--stdout")
        repository.stream(packing, revisions, pack, limit=sys.maxsize)
        pack.seek(0)
        hashing = repository.text("rev-parse", "--show-object-format")
        answer = remote.receive(guest, [name, hashing, branch, head, changes, boundary], pack)
    if answer == "occupied":
        raise FailedError(f"~/work/{name} in {guest.alias} is no repository of its own", "choose another with --name")
    if answer not in _OBSTACLES:
        raise nonsense(guest)
    ledger.note(repository, name, commits)
    notes = _omissions(repository, commits[-1]) if commits else ["There are no commits yet."]
    if not dirty and not repository.is_bare and repository.read("status", "--porcelain", "--ignore-submodules"):
        notes.append("Uncommitted changes were not sent; --dirty sends them.")
    if held_back:
        listed = ", ".join(f"{withheld.shown(path)} ({kind})" for path, kind in held_back.items())
        notes.append(f"Held back as credentials: {listed}. `--send PATH` sends one.")
    return Pushed(name, branch or None, head or None, changes or None, _OBSTACLES[answer], notes, held_back)


def _uncommitted(repository: Repository, send: Sequence[str]) -> tuple[str, dict[str, str]]:
    """The commit to send, and what was left out of it."""
    with repository.staging() as staging:
        held_back = withheld.withhold(staging, send)
        return staging.commit_index(), held_back


def _omissions(repository: Repository, commit: str) -> list[str]:
    notes = []
    if b"\x00160000 " in b"\0" + repository.read("ls-tree", "-r", "-z", commit):
        notes.append("Submodules were not sent: their directories are empty. Push each as a repository of its own.")
    if repository.read("grep", "-l", "filter=lfs", commit, "--", ":(glob)**/.gitattributes", may_miss=True):
        notes.append("Git LFS files were sent as pointers, without their content.")
    return notes
