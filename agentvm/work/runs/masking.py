"""Keeps the values of `--env` variables out of record.json. The guest's runner masks the transcript and the log."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from agentvm.errors import InputError
from agentvm.work.code.summary import Summary

_MIN_LENGTH = 6  # Shorter values are not masked. This matches cloud-init/guest/jobs/agentvm_masking.py.


def masked(text: str, variables: Mapping[str, str]) -> str:
    """Replace each variable's value in the text with a placeholder that names the variable."""
    names = {value.strip(): name for name, value in variables.items() if len(value.strip()) >= _MIN_LENGTH}
    if not any(value in text for value in names):
        return text
    values = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(values, lambda match: _placeholder(names[match[0]]), text)


def unmasked(prompt: str, passed: list[str], variables: Mapping[str, str]) -> str:
    """Replace the `--env` placeholders in a recorded prompt with their values. `passed` names that run's variables."""
    for name in passed:
        if _placeholder(name) in prompt:
            if name not in variables:
                raise InputError(f"that run's prompt has the value of {name} in it", f"add `--env {name}`")
            prompt = prompt.replace(_placeholder(name), variables[name].strip())
    return prompt


def masked_summary(summary: Summary, passed: list[str]) -> Summary:
    """Hide `--env` values in commit subjects and paths. The values are never stored, so they come from os.environ."""
    variables = {name: os.environ[name] for name in passed if name in os.environ}
    return replace(
        summary,
        commits=[replace(commit, subject=masked(commit.subject, variables)) for commit in summary.commits],
        files=[replace(change, path=masked(change.path, variables)) for change in summary.files],
    )


def _placeholder(name: str) -> str:
    return f"[--env {name}]"
