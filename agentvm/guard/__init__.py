"""The guard: a PreToolUse hook for Claude Code that allows or denies each tool call.

The guard must start quickly, and guests get a copy of this directory and nothing else of agentvm. It therefore imports
only its own modules, tree-sitter, and as little of the standard library as possible.
"""
