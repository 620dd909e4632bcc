"""Unattended runs of Claude Code: queued and supervised in a guest, and recorded on the workstation."""
