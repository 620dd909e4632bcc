"""The files of OpenCode's that run in a guest."""
