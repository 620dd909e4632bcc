import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import (
    AllStacksOption,
    GuestOption,
    JsonOption,
    SendOption,
    StackOption,
    open_deployment,
    read_variables,
)
from agentvm.cli.output import print_json
from agentvm.cli.runs.options import find_stacks
from agentvm.errors import AgentvmError, InputError

if TYPE_CHECKING:
    from agentvm.operations.consent import Consent
    from agentvm.operations.run import RunOptions
    from agentvm.work.runs.request import PlannedJob
    from agentvm.work.runs.sources import Source

_ReadKeys = Callable[[list[str]], dict[str, str | None]]  # Returns the job's settings, given the guests' names.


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
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run an agent unattended on a repository, and pull the result."""
    from agentvm.cli.runs import output
    from agentvm.operations import run
    from agentvm.operations.consent import Consent

    if resume and (each or fresh or in_guest or (dirty and start != "HEAD")):
        fix = "leave out --each, --fresh and --in-guest, and give --dirty only with `--from HEAD`"
        raise InputError("--resume: goes on from the run's own work", fix)
    if start is not None and len(resume or ()) != 1:
        raise InputError("--from: names where one run goes on from", "add --resume, once")
    if all_stacks and fresh:
        raise InputError("--fresh: would roll back guests that you did not choose", "use --stack, or `clean: true`")
    variables = read_variables(env or [])
    options = run.RunOptions(variables, dirty, send or (), in_guest, fresh, not env, pull_request)
    consent = Consent(force=force, delete_newer=delete_newer)

    def read_keys(guests: list[str]) -> dict[str, str | None]:
        named_guest, prompt = _parse_guest_and_prompt(words or [], guests)
        if named_guest and guest and named_guest != guest:
            raise InputError(f"there are two guests, {named_guest} and {guest}", "name only one of them")
        keys = {"guest": named_guest or guest, "prompt": prompt, "repo": repo, "branch": branch, "model": model}
        limits = {"timeout": timeout, "max_turns": max_turns, "max_cost": max_cost}
        return keys | limits | {"agent": ",".join(agent or ()) or None}

    found = find_stacks(stack, resume or [])
    if all_stacks and not resume:
        _deal(read_keys, each, options, consent, detach=detach, as_json=as_json)
        return
    if found and len(found) > 1:
        _resume_on_several(found, read_keys, options, consent, detach=detach, as_json=as_json)
        return
    deployment = open_deployment(min(found or (), default=stack))
    job_keys = read_keys(list(deployment.stack.guests))
    jobs = run.plan_jobs(deployment, job_keys, each, resume or (), start, variables.keys())
    if fresh and not (each or job_keys["guest"] or (jobs[0].source.declared and jobs[0].source.declared.guest)):
        deployment.machine(None)  # A rollback is never for the default guest, so this raises if there are several.
    _check_options([job.source for job in jobs], options)
    records = run.queue(deployment, jobs, _with_inherited_variables(options, jobs), consent)
    if not detach:
        output.follow_to_end(deployment, records, as_json)
        return
    output.say_what_needs_this_computer(deployment, records)
    if as_json:
        print_json({"runs": [output.run_json(record, "waiting" if record.is_held else "queued") for record in records]})
    else:
        print(*(record.id for record in records), sep="\n")
        progress.say("`agentvm runs attach` follows, and `agentvm runs` collects.")


def _deal(
    read_keys: _ReadKeys,
    jobs_file: Path | None,
    options: "RunOptions",
    consent: "Consent",
    *,
    detach: bool,
    as_json: bool,
) -> None:
    from agentvm.cli.runs import several
    from agentvm.operations import all_stacks, dealing, run
    from agentvm.project import Project
    from agentvm.work.runs.dealer import Dealer

    stacks = all_stacks.Stacks.load(all_stacks.in_use(project := Project.find()))
    dealing.require_readable(stacks)
    dealer = Dealer(
        stacks.deployments, run.read_requests(read_keys(stacks.guests), jobs_file), options.variables.keys()
    )
    _check_options(dealer.sources, options)
    result = dealing.queue(project, stacks, dealer, options, consent)
    if result.left and not detach:
        progress.say(f"warning: not known to be queued: job {', '.join(map(str, result.left))}")
    left = [{"job": number, "reason": reason} for number, reason in result.left.items()]
    runs = several.report_queued(stacks, result.queued, detach=detach, as_json=as_json, more={"not_queued": left})
    result.require_complete()
    # A skipped stack is no failure once the others have its jobs: a script that then tried again would double them.
    if not detach:
        several.require_success(runs)


def _resume_on_several(
    found: dict[str, list[str]],
    read_keys: _ReadKeys,
    options: "RunOptions",
    consent: "Consent",
    *,
    detach: bool,
    as_json: bool,
) -> None:
    from agentvm.cli.runs import several
    from agentvm.operations import run

    stacks, _ = several.open_stacks(found)
    stacks.require_all()
    keys, passed = read_keys(stacks.guests), options.variables.keys()
    stacks.skip_those_down(for_changes=True)
    plans = {
        name: run.plan_jobs(each, keys, None, found[name], None, passed) for name, each in stacks.remaining.items()
    }
    jobs = [job for plan in plans.values() for job in plan]
    if jobs:
        _check_options([job.source for job in jobs], options)
    options, queued = _with_inherited_variables(options, jobs), {}
    for name, plan in plans.items():
        try:
            queued[name] = run.queue(stacks.deployments[name], plan, options, consent)
        except AgentvmError as error:
            stacks.skip(name, error)
    runs = several.report_queued(stacks, queued, detach=detach, as_json=as_json, more={})
    stacks.require_all()
    if not detach:
        several.require_success(runs)


def _check_options(sources: "list[Source]", options: "RunOptions") -> None:
    from agentvm.work.review.pull_request import require_possible

    if options.dirty and all(source.url for source in sources):
        raise InputError("--dirty: a URL has no uncommitted changes", "leave it out, or give a path")
    if options.send and not options.dirty:
        raise InputError("--send: uncommitted files go only with --dirty", "add --dirty")
    if options.in_guest and not any(source.url for source in sources):
        raise InputError("--in-guest: a guest cannot clone a path of yours", "leave it out, or give a URL")
    for source in {source.text: source for source in sources if options.pull_request}.values():
        require_possible(source)


def _with_inherited_variables(options: "RunOptions", jobs: "list[PlannedJob]") -> "RunOptions":
    inherited = sorted({name for job in jobs if job.resumes for name in job.resumes.passed})
    return replace(options, variables=options.variables or _read_resumed_run_variables(inherited))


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
