"""The arguments and options that the review commands share."""

from typing import Annotated

import typer

RunArgument = Annotated[str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: the last.")]
WholeOption = Annotated[bool, typer.Option("--whole", help="For a resumed run: include the earlier runs' work.")]
