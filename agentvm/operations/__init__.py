"""What each command does. An operation holds the whole procedure, and never calls back into the CLI.

An operation returns its result for the CLI to print. It prints by itself only what the user must see while it runs.
"""
