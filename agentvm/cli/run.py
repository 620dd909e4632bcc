"""run."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli import consent, runs
from agentvm.cli.code import SendOption
from agentvm.cli.options import GuestOption, JsonOption, StackOption, open_deployment, own_variables, print_json
from agentvm.errors import InputError

if TYPE_CHECKING:
    from agentvm.guest.deployment import Deployment
    from agentvm.spec import Machine
    from agentvm.work.runs.request import PlannedJob

app = typer.Typer()


@app.command()
def run(
    words: Annotated[
        list[str] | None, typer.Argument(metavar='[GUEST] "PROMPT"', help="`-` reads the prompt from standard input.")
    ] = None,
    repo: Annotated[str | None, typer.Option(metavar="PATH|URL|NAME", help="The repository to work on.")] = None,
    each: Annotated[Path | None, typer.Option(metavar="FILE", help="Queue a YAML list of jobs.")] = None,
    resume: Annotated[str | None, typer.Option(metavar="ID|last", help="Go on with an earlier run.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is queued.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30m. Default: the stack's.")] = None,
    max_turns: Annotated[str | None, typer.Option(metavar="N", help="Default: the stack's.")] = None,
    max_cost: Annotated[str | None, typer.Option(metavar="USD", help="Default: the stack's.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: Claude Code's.")] = None,
    dirty: Annotated[bool, typer.Option("--dirty", help="Send a path's uncommitted changes too.")] = False,
    send: SendOption = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Of a URL. Default: its own.")] = None,
    in_guest: Annotated[bool, typer.Option("--in-guest", help="Let the guest clone a URL itself.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Go back to `base` first.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --fresh: discard unfetched work.")] = False,
    delete_newer: Annotated[
        bool, typer.Option("--delete-newer", help="With --fresh on ZFS: delete the other snapshots.")
    ] = False,
    guest: GuestOption = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run Claude Code unattended on a repository, and pull the result."""
    from agentvm.operations import run as queuing

    deployment = open_deployment(stack)
    if resume and (each or fresh or dirty or in_guest):
        raise InputError(
            "--resume: goes on in the run's own checkout", "leave out --each, --fresh, --dirty, --in-guest"
        )
    named, prompt = _split(deployment, words or [])
    if named and guest and named != guest:
        raise InputError(f"there are two guests, {named} and {guest}", "name one")
    options = {"guest": named or guest, "prompt": prompt, "repo": repo, "branch": branch, "model": model}
    options |= {"timeout": timeout, "max_turns": max_turns, "max_cost": max_cost}
    orders = _orders(deployment, options, each, resume)
    if dirty and all(order.source.url for order in orders):
        raise InputError("--dirty: a URL has no uncommitted changes", "leave it out, or give a path")
    if send and not dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    if in_guest and not any(order.source.url for order in orders):
        raise InputError("--in-guest: a guest cannot clone a path of yours", "leave it out, or give a URL")
    earlier = orders[0].resumes
    manner = queuing.RunOptions(
        variables=own_variables(env or []) if env or not earlier else _passed_again(earlier.passed),
        dirty=dirty,
        send=send or (),
        in_guest=in_guest,
        refresh=partial(_refresh, deployment, force, delete_newer) if fresh else None,
    )
    records = queuing.queue(deployment, orders, manner)
    if not detach:
        runs.see_out(deployment, records, as_json)
    elif as_json:
        print_json({"runs": [runs.as_dict(record, "queued") for record in records]})
    else:
        print(*(record.id for record in records), sep="\n")
        progress.say("`agentvm runs attach` follows, and `agentvm runs` collects.")


def _split(deployment: "Deployment", words: list[str]) -> tuple[str | None, str | None]:
    """The guest and the prompt."""
    guest, *rest = words if words and words[0] in deployment.stack.guests else [None, *words]
    if len(rest) > 1:
        either = "" if guest else f"{rest[0]!r:.40} is no guest, or "
        raise InputError(
            f"{either}the prompt is several arguments",
            f"put the prompt in quotes; the guests are {', '.join(deployment.stack.guests)}",
        )
    if rest == ["-"]:
        return guest, _piped_prompt()
    return guest, rest[0] if rest else None


def _piped_prompt() -> str:
    from agentvm.spec.work import LONGEST_PROMPT

    try:
        return sys.stdin.read(2 * LONGEST_PROMPT)  # Enough to be refused as too long, should it have no end.
    except UnicodeDecodeError:
        raise InputError("the prompt: is not text", "say what the agent is to do") from None


def _orders(
    deployment: "Deployment", options: dict[str, str | None], each: Path | None, resume: str | None
) -> "list[PlannedJob]":
    from agentvm.spec import jobs
    from agentvm.spec.document import MAX_FILE_BYTES
    from agentvm.work.runs import follow
    from agentvm.work.runs import request as orders
    from agentvm.work.runs.claude import CARRY_ON
    from agentvm.work.runs.record import Records

    if each and options["prompt"]:
        raise InputError(
            f"--each: takes its prompts from the file, and {options['prompt']!r:.40} is no guest", "leave it out"
        )
    # Either has prompts of its own.
    wish = jobs.read_options(options | ({"prompt": options["prompt"] or CARRY_ON} if each or resume else {}))
    if resume:
        records = Records(deployment.files)
        follow.collect(deployment, [records.find(resume).guest])
        return [orders.resuming(deployment, records.find(resume), wish)]
    if not each:
        return [orders.one(deployment, wish)]
    try:
        with each.open("rb") as file:
            wishes = jobs.read_jobs(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise InputError(f"{each}: {error.strerror}", "name a file of jobs") from None
    except InputError as error:
        raise InputError(f"{each.name}: {error.cause}", error.fix) from None
    return orders.many(deployment, wishes, wish, each.parent)


def _refresh(deployment: "Deployment", force: bool, delete_newer: bool, machines: "Sequence[Machine]") -> None:
    from agentvm.operations import fresh

    fresh.refresh(deployment, machines, lambda newer: consent.confirm_deletion(newer, delete_newer), force=force)


def _passed_again(names: list[str]) -> dict[str, str]:
    try:
        return own_variables(names)
    except InputError:
        raise InputError(
            f"that run was given {', '.join(names)}", "export the same here, or name others by --env"
        ) from None
