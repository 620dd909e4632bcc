from typing import Annotated

import typer

from agentvm.cli.options import JsonOption, StackOption
from agentvm.cli.output import print_json


def command(
    name: Annotated[str | None, typer.Option(help="What to call this computer. Default: its host name.")] = None,
    stack: StackOption = None,
    as_json: JsonOption = False,
) -> None:
    """Enrol this computer, in a clone of the project, with an SSH key of its own."""
    from agentvm.operations import computers

    computer, steps = computers.join(stack, name)
    if as_json:
        print_json({**vars(computer), "next": steps})
        return
    ending = "Next:" if steps else "It has been admitted."
    print(f"This computer is {computer.name}, with the key {computer.fingerprint}. {ending}")
    for number, step in enumerate(steps, 1):
        print(f"  {number}. {step}")
