"""Disposable, firewalled virtual machines for a coding agent."""
