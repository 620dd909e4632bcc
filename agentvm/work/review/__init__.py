"""Reviewing a run's work on the workstation: its diff, merging it, opening a pull request for it, and dropping it."""
