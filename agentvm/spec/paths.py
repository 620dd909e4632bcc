"""Paths on the workstation, as a stack names them."""

from typing import Annotated

from agentvm.spec.values import matching

Copy = Annotated[str, matching(r"[~\w./][\w.~/ -]{0,200}", "a path", "write one such as ~/.vimrc")]
