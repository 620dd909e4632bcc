"""What the user has agreed to, by a flag or by answering a question."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import typer

from agentvm import progress
from agentvm.errors import FailedError


def has_terminal() -> bool:
    return sys.stdin.isatty()


def confirm(question: str, *, default: bool = False, on_stderr: bool = False) -> bool:
    """Ask a yes-or-no question. Without a terminal, the answer is no."""
    return has_terminal() and typer.confirm(question, default, err=on_stderr)


@dataclass(frozen=True)
class Consent:
    """The user's consent flags. Without its flag, a `require_` method asks, and raises unless told yes."""

    yes: bool = False
    force: bool = False  # Only --force discards work that exists only in a guest. --yes or a typed answer never does.
    delete_newer: bool = False

    @property
    def assumes_yes(self) -> bool:
        return self.yes or self.force

    def require_removal(self, what: str) -> None:
        _confirm_or_raise(f"removes {what}", "copy what you want from there, and add --yes", granted=self.assumes_yes)

    def require_new_machines(self, stacks: Sequence[str]) -> None:
        action = f"makes machines for stacks that have none: {', '.join(stacks)}"
        _confirm_or_raise(action, "add --yes, or name one stack with --stack", granted=self.assumes_yes)

    def require_interruption(self, uses: Mapping[str, Sequence[str]], action: str) -> None:
        """List what is going on in each guest, and require consent to an action such as "restarts agent"."""
        for guest, lines in uses.items():
            for line in lines:
                progress.say(f"  {guest}: {line}")
        loss = f"{action}, and so interrupts what is going on in {', '.join(uses)}"
        _confirm_or_raise(loss, "let that end, or add --yes to interrupt it", granted=self.assumes_yes)

    def require_review(self, concerns: Sequence[str], action: str) -> None:
        """List what deserves a look in a run's work, and require consent to an action such as "merges run 3fa9c1"."""
        progress.say("\n".join(concerns))
        fix = "read the work with `agentvm runs diff`, then add --yes"
        _confirm_or_raise(f"{action} despite the above", fix, granted=self.assumes_yes)

    def require_commit_loss(self, losses: Sequence[str]) -> None:
        """List the commits that deleting runs would leave without a ref, and require consent to that."""
        progress.say("\n".join(losses))
        fix = "keep them with `agentvm runs merge` or `git branch`, or add --force"
        _confirm_or_raise("drops the only refs to those commits", fix, granted=self.force)

    def require_snapshot_deletion(self, snapshots: Sequence[str]) -> None:
        progress.say("This storage can go back only to its newest snapshot.")
        loss = f"deletes the newer snapshot{'s' if len(snapshots) > 1 else ''} {', '.join(snapshots)}"
        _confirm_or_raise(loss, "choose a newer snapshot, or add --delete-newer", granted=self.delete_newer)


def _confirm_or_raise(loss: str, fix: str, *, granted: bool) -> None:
    if granted:
        progress.say(f"This {loss}.")
    elif not confirm(f"This {loss}. Go on?", on_stderr=True):
        raise FailedError(f"nothing was changed, as this {loss}", fix)
