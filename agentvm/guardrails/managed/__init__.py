"""Installs the guardrails as Claude Code's managed settings, which outrank those of any repository."""
