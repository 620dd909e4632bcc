"""Verifying that a server is the stack's node before the API token is sent to it."""
