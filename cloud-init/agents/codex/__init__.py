"""The files of Claude Code's that run in a guest."""
