"""Shows a notice on the user's desktop, if there is one."""

import html
import sys
from contextlib import suppress

from agentvm import process
from agentvm.errors import UnreachableError
from agentvm.work.notices.notice import Notice

_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")


def show(notice: Notice) -> None:
    if sys.platform == "darwin":
        script = [word for line in _APPLESCRIPT for word in ("-e", line)]
        command = ["osascript", *script, "--", notice.title, notice.message]
    else:
        # notify-send expands backslash escapes in the body, and the desktop then reads it as markup.
        body = html.escape(notice.message, quote=False).replace("\\", "\\\\")
        command = ["notify-send", "--app-name=agentvm", "--", notice.title, body]
    with suppress(UnreachableError):  # A computer with no desktop lacks the program.
        process.run(command, check=False, timeout=10)
