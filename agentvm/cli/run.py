import sys
from pathlib import Path
from typing import Annotated

import typer

from agentvm import progress
from agentvm.cli.options import GuestOption, JsonOption, SendOption, StackOption, open_deployment, read_variables
from agentvm.cli.output import print_json
from agentvm.errors import InputError


def command(
    words: Annotated[
        list[str] | None, typer.Argument(metavar='[GUEST] "PROMPT"', help="`-` reads the prompt from standard input.")
    ] = None,
    repo: Annotated[str | None, typer.Option(metavar="PATH|URL|NAME", help="Default: the one that you are in.")] = None,
    each: Annotated[Path | None, typer.Option(metavar="FILE", help="Queue a YAML list of jobs.")] = None,
    resume: Annotated[
        list[str] | None, typer.Option(metavar="ID|last", help="Go on with an earlier run. It can be repeated.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="COMMIT", help="With --resume: go on from your own edits.")
    ] = None,
    pull_request: Annotated[bool, typer.Option("--pr", help="Open a draft pull request if it succeeds.")] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once it is queued.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable of yours.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30m. Default: the stack's.")] = None,
    max_turns: Annotated[str | None, typer.Option(metavar="N|none", help="Default: the stack's.")] = None,
    max_cost: Annotated[str | None, typer.Option(metavar="USD|none", help="Default: the stack's.")] = None,
    agent: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Default: the stack's. Several each get the job.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the agent's.")] = None,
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
    """Run an agent unattended on a repository, and pull the result."""
    from agentvm.cli.runs import output
    from agentvm.operations import run
    from agentvm.operations.consent import Consent
    from agentvm.work.review.pull_request import require_possible

    deployment = open_deployment(stack)
    if resume and (each or fresh or in_guest or (dirty and start != "HEAD")):
        fix = "leave out --each, --fresh and --in-guest, and give --dirty only with `--from HEAD`"
        raise InputError("--resume: goes on from the run's own work", fix)
    if start is not None and len(resume or ()) != 1:
        raise InputError("--from: names where one run goes on from", "add --resume, once")
    named_guest, prompt = _parse_guest_and_prompt(words or [], list(deployment.stack.guests))
    if named_guest and guest and named_guest != guest:
        raise InputError(f"there are two guests, {named_guest} and {guest}", "name only one of them")
    job_keys = {"guest": named_guest or guest, "prompt": prompt, "repo": repo, "branch": branch, "model": model}
    job_keys |= {
        "timeout": timeout,
        "max_turns": max_turns,
        "max_cost": max_cost,
        "agent": ",".join(agent or ()) or None,
    }
    variables = read_variables(env or [])
    jobs = run.plan_jobs(deployment, job_keys, each, resume or (), start, variables.keys())
    if fresh and not (each or job_keys["guest"] or (jobs[0].source.declared and jobs[0].source.declared.guest)):
        deployment.machine(None)  # A rollback is never for the default guest, so this raises if there are several.
    if dirty and all(job.source.url for job in jobs):
        raise InputError("--dirty: a URL has no uncommitted changes", "leave it out, or give a path")
    if send and not dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    if in_guest and not any(job.source.url for job in jobs):
        raise InputError("--in-guest: a guest cannot clone a path of yours", "leave it out, or give a URL")
    for source in {job.source.text: job.source for job in jobs if pull_request}.values():
        require_possible(source)
    inherited = sorted({name for job in jobs if job.resumes for name in job.resumes.passed})
    variables = variables or _read_resumed_run_variables(inherited)
    options = run.RunOptions(variables, dirty, send or (), in_guest, fresh, not env, pull_request)
    records = run.queue(deployment, jobs, options, Consent(force=force, delete_newer=delete_newer))
    if not detach:
        output.follow_to_end(deployment, records, as_json)
        return
    output.say_what_needs_this_computer(deployment, records)
    if as_json:
        print_json({"runs": [output.run_json(record, "waiting" if record.is_held else "queued") for record in records]})
    else:
        print(*(record.id for record in records), sep="\n")
        progress.say("`agentvm runs attach` follows, and `agentvm runs` collects.")


def _parse_guest_and_prompt(words: list[str], guests: list[str]) -> tuple[str | None, str | None]:
    guest, rest = (words[0], words[1:]) if words and words[0] in guests else (None, words)
    if len(rest) > 1:
        other_cause = "" if guest else f"{rest[0]!r:.40} is no guest, or "
        raise InputError(
            f"{other_cause}the prompt is several arguments",
            f"put the prompt in quotes; the guests are {', '.join(guests)}",
        )
    if rest == ["-"]:
        return guest, _read_prompt_from_stdin()
    return guest, rest[0] if rest else None


def _read_prompt_from_stdin() -> str:
    from agentvm.spec.work import MAX_PROMPT_LENGTH

    try:
        # Standard input may be endless, so stop reading once it is past the limit. A later check rejects the prompt.
        return sys.stdin.read(2 * MAX_PROMPT_LENGTH)
    except UnicodeDecodeError:
        raise InputError("the prompt: is not text", "send UTF-8 text on standard input") from None


def _read_resumed_run_variables(names: list[str]) -> dict[str, str]:
    """Return this shell's values for the environment variables that were passed to the run being resumed."""
    try:
        return read_variables(names)
    except InputError:
        raise InputError(
            f"that run was given {', '.join(names)}", "export the same variables here, or name others with --env"
        ) from None
