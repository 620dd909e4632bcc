"""Restricts Claude Code on the workstation, with `agentvm harden` and `agentvm jail`. Neither needs a stack or VM."""
