"""Claude Code's PreToolUse hook.

It runs before every tool call, and guests get a copy of this directory alone. So it imports only itself, its shell
parser and the standard library, and as little of that as it can.
"""
