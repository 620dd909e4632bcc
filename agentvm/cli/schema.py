from typing import Annotated

import typer


def command(as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True) -> None:
    """Print the stack file's JSON Schema, for editors."""
    from agentvm.spec.schema import schema_text

    print(schema_text(), end="")
