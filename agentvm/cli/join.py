from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_result


def command(
    name: Annotated[str | None, typer.Option(help="What to call this computer. Default: its host name.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol this computer, in a clone of the project, with an SSH key of its own."""
    from agentvm.operations import computers

    computer, steps = computers.join(stack, name)
    ending = "Next:" if steps else "It has been admitted."
    lines = [f"This computer is {computer.name}, with the key {computer.fingerprint}. {ending}"]
    lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    print_result(as_json, {**vars(computer), "next": steps}, "\n".join(lines))
