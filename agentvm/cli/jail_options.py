"""The options and the output that `jail` and `container` share."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from agentvm.cli.output import print_json, print_table
from agentvm.errors import FailedError, InputError

if TYPE_CHECKING:
    from agentvm.guardrails.jail.check import JailCheck
    from agentvm.guardrails.network.reach import Reach

Arguments = Annotated[list[str] | None, typer.Argument(metavar="[-- ARGS]", help="For `claude`.")]
CheckOption = Annotated[bool, typer.Option("--check", help="Prove from inside that it holds.")]
ExecOption = Annotated[bool, typer.Option("--exec", help="Run ARGS as a command, in place of `claude`.")]
EnvOption = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass one of your variables.")]
AllowOption = Annotated[list[str] | None, typer.Option(metavar="NAME", help="Allow this name or preset too.")]
NoDefaultOption = Annotated[bool, typer.Option("--no-default", help="Leave out the default list's registries.")]
PortOption = Annotated[
    list[str] | None, typer.Option(metavar="[ADDRESS:]PORT", help="Let it reach this port, here or on your network.")
]
UploadOption = Annotated[
    list[str] | None, typer.Option(metavar="REGISTRY", help="Let it log in and upload to this registry.")
]


def validate(layer: str, arguments: list[str] | None, *, check: bool, execute: bool, as_json: bool) -> None:
    if sys.platform != "linux":
        raise FailedError(f"the {layer} needs Linux", "use `agentvm harden`, or a guest")
    if check and (arguments or execute):
        raise InputError("--check runs no `claude` and no command, so it takes no arguments", "leave them out")
    if execute and not arguments:
        raise InputError("--exec needs a command", f"write it like `agentvm {layer} --exec npm test`")
    if as_json and not check:
        raise InputError("--json goes with --check", "put Claude Code's own options after `--`")


def read_reach(allow: list[str] | None, ports: list[str] | None, upload: list[str] | None, no_default: bool) -> "Reach":
    from agentvm.guardrails.network import variables
    from agentvm.guardrails.network.reach import Reach

    reach = Reach.from_options(allow or [], ports or [], upload or [], default=not no_default)
    return reach.with_api(url) if (url := variables.in_effect().get("ANTHROPIC_BASE_URL")) else reach


def report(checks: list["JailCheck"], as_json: bool) -> None:
    if as_json:
        print_json({"checks": list(map(asdict, checks))})
    else:
        print_table(("", "", ""), [(each.result, each.name, each.detail) for each in checks])
    if failed := [each for each in checks if each.result == "fail"]:
        raise FailedError(f"{len(failed)} of {len(checks)} checks failed", "use a guest until they pass")
