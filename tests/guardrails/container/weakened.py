"""Runs `agentvm container` with other options for Podman. Its first argument is OLD>NEW,OLD>NEW..."""

import sys

from agentvm.cli import main
from agentvm.guardrails.container import launch

if __name__ == "__main__":
    for change in sys.argv.pop(1).split(","):
        old, _, new = change.partition(">")
        assert old in launch.ISOLATION_OPTIONS
        launch.ISOLATION_OPTIONS = launch.ISOLATION_OPTIONS.replace(old, new)
    main()
