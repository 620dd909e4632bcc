import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm import progress
from agentvm.cli.options import AllStacksOption, JsonOption, StackOption, open_deployment
from agentvm.cli.output import print_json, print_result
from agentvm.errors import FailedError, InputError, UnreachableError

if TYPE_CHECKING:
    from agentvm.project import StackFiles
    from agentvm.work.notices.notice import Notice

_CTRL_C_EXIT_STATUS = 130


def command(
    until_idle: Annotated[bool, typer.Option("--until-idle", help="End, with a summary, when no run is open.")] = False,
    install: Annotated[bool, typer.Option("--install", help="Watch as a service, under systemd or launchd.")] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Stop that service, and remove it.")] = False,
    as_service: Annotated[bool, typer.Option("--as-service", hidden=True)] = False,
    stack: StackOption = None,
    all_stacks: AllStacksOption = False,
    as_json: JsonOption = False,
) -> None:
    """Collect runs as they end, and send notices."""
    from agentvm.operations import watch

    if until_idle + install + uninstall + as_service > 1:
        raise InputError("--until-idle, --install and --uninstall do not go together", "give one of them")
    try:
        if all_stacks and (install or uninstall):
            _change_all_services(install=install, as_json=as_json)
        elif all_stacks:
            _watch_all_stacks(until_idle=until_idle, as_json=as_json)
        elif uninstall:
            _uninstall(_stack_with_or_without_file(stack), as_json)
        elif as_service:
            _serve(stack)
        elif install:
            _install(open_deployment(stack).files, as_json)
        elif until_idle:
            _watch_until_idle(open_deployment(stack).files, as_json)
        else:
            watch.watch(open_deployment(stack).files, _print_as_json if as_json else _print)
    except KeyboardInterrupt:
        progress.say("\nNo longer watching. Runs that have begun go on; `agentvm runs` collects them.")
        raise typer.Exit(_CTRL_C_EXIT_STATUS) from None


def _watch_until_idle(stack: "StackFiles", as_json: bool) -> None:
    from agentvm.cli.runs.output import run_json
    from agentvm.operations import watch
    from agentvm.work.runs.queue_summary import summary_lines

    def tell(notice: "Notice") -> None:
        if notice.kind != "queue-ended":  # The summary below says the same.
            progress.say(_text(notice))

    records = watch.watch(stack, tell, until_idle=True)
    if as_json:
        print_json({"runs": [run_json(record, str(record.outcome or "unknown")) for record in records]})
    else:
        print("\n".join(summary_lines(records)) or "No run is queued or running.")
    if not all(record.outcome for record in records):
        raise UnreachableError("the watch ended before its runs did", "run `agentvm runs watch --until-idle` again")
    if not all(record.succeeded for record in records):
        raise typer.Exit(FailedError.exit_status)


def _watch_all_stacks(*, until_idle: bool, as_json: bool) -> None:
    from agentvm.cli.runs import several
    from agentvm.operations import all_stacks, watch
    from agentvm.project import Project
    from agentvm.work.runs.queue_summary import summary_lines

    def tell(stack: str, notice: "Notice") -> None:
        if not until_idle:
            line = json.dumps({"stack": stack, **notice.as_json()}) if as_json else f"{stack}: {_text(notice)}"
            print(f"{line}\n", end="", flush=True)  # One write keeps the stacks' lines apart.
        elif notice.kind != "queue-ended":
            progress.say(_text(notice))

    runs = watch.watch_all(all_stacks.in_use(Project.find()), tell, until_idle=until_idle)
    if until_idle:
        lines = summary_lines([record for records in runs.values() for record in records])
        print_result(as_json, {"runs": several.runs_json(runs)}, "\n".join(lines) or "No run is queued or running.")
        several.require_success(runs)


def _change_all_services(*, install: bool, as_json: bool) -> None:
    from agentvm.operations import all_stacks, service
    from agentvm.project import Project

    stacks = all_stacks.in_use(Project.find())
    if install:
        managers = {each.name: service.install(each) for each in stacks}
        lines = [f"A service now watches the runs of {name}: {each.file}" for name, each in managers.items()]
        lines += dict.fromkeys(line for each in managers.values() for line in each.advice())
        report = [{"stack": name, "installed": str(each.file)} for name, each in managers.items()]
    else:
        report = [{"stack": each.name, "removed": str(file)} for each in stacks if (file := service.uninstall(each))]
        lines = [f"Removed {each['removed']}" for each in report] or ["No service watches any stack."]
    print_result(as_json, {"stacks": report}, "\n".join(lines))


def _serve(name: str | None) -> None:
    """Watch as a service, which is restarted if it fails. So a project or a stack that has gone is no failure."""
    from agentvm.operations import watch

    try:
        watch.watch(_stack_with_or_without_file(name), _print, wait=True)
    except InputError as error:
        progress.say(f"There is nothing to watch: {error}")


def _install(stack: "StackFiles", as_json: bool) -> None:
    from agentvm.operations import service, watch

    watch.require_used(stack)
    manager = service.install(stack)
    lines = [f"A service now watches the runs of {stack.name}: {manager.file}", *manager.advice()]
    print_result(as_json, {"installed": str(manager.file)}, "\n".join(lines))


def _uninstall(stack: "StackFiles", as_json: bool) -> None:
    from agentvm.operations import service

    removed = service.uninstall(stack)
    text = f"Removed {removed}" if removed else f"No service watches {stack.name}."
    print_result(as_json, {"removed": str(removed) if removed else None}, text)


def _stack_with_or_without_file(name: str | None) -> "StackFiles":
    """Return the stack. If it is named, its file may be broken or missing, as it is on some git branches."""
    from agentvm.project import Project, StackFiles

    return StackFiles(Project.find(), name) if name else Project.find().stack()


def _text(notice: "Notice") -> str:
    lines = [f"{datetime.now().astimezone():%Y-%m-%d %H:%M} {notice.title}", *notice.message.splitlines()]
    return "\n  ".join(lines)


def _print(notice: "Notice") -> None:
    print(_text(notice), flush=True)


def _print_as_json(notice: "Notice") -> None:
    print(json.dumps(notice.as_json()), flush=True)
