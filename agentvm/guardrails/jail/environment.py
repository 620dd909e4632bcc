"""Which of the user's variables the jail has."""

import os
import re
from pathlib import Path

# Each names a file or a directory, which has to be readable in the jail too.
_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR")

_KEPT = re.compile(
    "|".join(
        [
            "PATH|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_(ALL|CTYPE|COLLATE|MESSAGES|NUMERIC|TIME)|TZ",
            "TERM|COLORTERM|TERM_PROGRAM|TERM_PROGRAM_VERSION|NO_COLOR|FORCE_COLOR",
            # Claude Code's way to its model. With one of these it needs no sign-in of its own.
            "ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL|CUSTOM_HEADERS|MODEL)|CLAUDE_CODE_OAUTH_TOKEN",
            "(HTTPS?|NO)_PROXY|(https?|no)_proxy",
            *_CERTIFICATES,
            # Dropping one of these would turn on what the user has turned off.
            "CLAUDE_CODE_DISABLE_[A-Z_]+|DISABLE_(TELEMETRY|ERROR_REPORTING)|DO_NOT_TRACK",
        ]
    )
)


def inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}


def certificates() -> list[Path]:
    return [Path(os.environ[name]).absolute() for name in _CERTIFICATES if os.environ.get(name)]
