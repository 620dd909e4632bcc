"""The environment variables that hold a token: the agent may pass one to a program, but may not print it."""

import os
import re

_WELL_KNOWN = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN OPENAI_API_KEY GH_TOKEN GITHUB_TOKEN AWS_SECRET_ACCESS_KEY"
_NAME = re.compile(r"\w*(?:_TOKEN|_API_KEY|_SECRET|_SECRET_KEY|_PASSWORD|_PASSPHRASE)")


def variables() -> list[str]:
    """Return their names. The well-known ones count even if unset here, since the shell's profile may set them."""
    return [*_WELL_KNOWN.split(), *(name for name, value in os.environ.items() if value and _NAME.fullmatch(name))]
