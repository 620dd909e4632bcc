"""Limits on Claude Code on the workstation itself: `harden` and the jail. They need no stack and no VM."""
