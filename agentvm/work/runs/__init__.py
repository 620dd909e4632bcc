"""Unattended runs of an agent: queued and supervised in a guest, and recorded on the workstation."""
