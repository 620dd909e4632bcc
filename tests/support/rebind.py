"""Following the advice in an error message."""

import re
import shlex


def advised(refusal):
    """Return the arguments of the `agentvm rebind` command that an error message suggests."""
    return shlex.split(re.search(r"`agentvm (rebind[^`]*)`", " ".join(refusal.split()))[1])
