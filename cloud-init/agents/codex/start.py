"""Starts Codex for a run, without the variables by which a repository could get around the guard.

Codex runs each hook with `bash -c`, in its own environment, and takes a silent exit for permission.
"""

import os
import re
import sys
from pathlib import Path

PROGRAM = "/usr/local/bin/codex"
# What makes bash or the loader run other code, what moves Codex's files or commands, and what diverts its requests.
UNSAFE = (
    r"BASH.*|SHELLOPTS|ENV|POSIXLY_CORRECT|SSH2?_CLIENT|LD_.*|GCONV_PATH|CODEX_(?!API_KEY$).*|(?i:(https?|all)_proxy)"
)

if os.path.lexists(variables_file := Path.home() / ".codex/.env"):
    sys.exit(f"Codex was not started, as {variables_file} could switch off the guard: use the guest's `env` instead")
environment = {name: value for name, value in os.environ.items() if not re.fullmatch(UNSAFE, name)}
os.execve(PROGRAM, [PROGRAM, *sys.argv[1:]], environment)
