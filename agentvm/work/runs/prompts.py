"""What an agent is told when it goes on with an earlier run."""

from collections.abc import Sequence

from agentvm.work.runs.record import Record

CARRY_ON = "You were cut off. Look at the state of the work, and carry on with it."

_RECALLED_RUNS = 5


def preface(acted: Sequence[Record], *, has_session: bool, is_edited: bool) -> str:
    """Return what to tell an agent that goes on in a new checkout. `acted` lists the earlier runs that did anything."""
    if not acted:
        return ""
    state = "The owner may have edited your work" if is_edited else "It has your work, but no ignored file"
    lines = [f"You are now in a new checkout. {state}: see `git log`."]
    for record in () if has_session else acted[-_RECALLED_RUNS:]:
        lines += [f"You were asked earlier: {record.prompt}", f"You answered: {record.answer or 'nothing'}"]
    return "".join(f"> {line}\n" for line in "\n".join(lines).splitlines()) + "\n"


def prompt_after(unsent_prompt: str, prompt: str) -> str:
    """Return a resumed run's prompt: `unsent_prompt`, which the agent never acted on, followed by the new `prompt`."""
    return "\n\n".join(dict.fromkeys(each for each in (unsent_prompt, prompt) if each != CARRY_ON)) or CARRY_ON
