"""Run the commands that standard input lists, in one interpreter, and write each one's status and output to a file."""

import contextlib
import io
import json
import sys
from pathlib import Path

from agentvm import cli

report, ends = Path(sys.argv[1]), []
for words in json.load(sys.stdin):
    sys.argv, said = ["agentvm", *words], io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        try:
            cli.main()
        except SystemExit as end:
            ends.append({"words": words, "status": end.code, "said": said.getvalue()})
report.write_text(json.dumps(ends))
