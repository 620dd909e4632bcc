"""The files that the policy protects. The guard enforces these lists, and Claude Code's own rules are made of them."""

import os
import re
from pathlib import Path

from agentvm.guard import audit

# In a home directory, by what they are. Neither read nor changed. A directory ends in a slash.
CREDENTIALS = {
    "SSH's keys and settings": ".ssh/",
    "a key ring": ".gnupg/ .password-store/ .local/share/keyrings/ .config/sops/ .config/op/",
    "a cloud's credentials": ".aws/ .azure/ .kube/ .oci/ .config/gcloud/ .config/doctl/ .config/rclone/ .s3cfg"
    " .vault-token .terraform.d/credentials.tfrc.json",
    "a forge's credentials": ".config/gh/ .config/glab-cli/ .config/hub .git-credentials .config/git/credentials",
    "a registry's credentials": ".pypirc .gem/credentials",
    "a file of passwords": ".netrc _netrc .authinfo",
    "Claude Code's sign-in": ".claude/.credentials.json .claude.json .claude.json.backup .claude/backups/",
    "another agent's sign-in": ".codex/auth.json .config/github-copilot/",
}
_PLACES = " ".join(CREDENTIALS.values()).split()
CREDENTIAL_DIRECTORIES = tuple(place[:-1] for place in _PLACES if place.endswith("/"))
CREDENTIAL_FILES = tuple(place for place in _PLACES if not place.endswith("/"))
PROJECT_KEYS = ".agentvm"  # In any directory.

# In any directory. What is written there runs later, unasked, or loosens these rules.
SETTING_DIRECTORIES = (".claude/hooks", ".git/hooks")
SETTING_FILES = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".git/config")

MANAGED_DIRECTORIES = {"linux": "/etc/claude-code", "darwin": "/Library/Application Support/ClaudeCode"}
GUEST_PROGRAM = "/usr/local/lib/agentvm-guard"
HARDEN_RECORD = "agentvm-harden.json"

_NO_SECRETS = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
_SOURCE_CODE = (".js", ".ts", ".py", ".md")


def is_env_file(name: str) -> bool:
    if not re.match(r"\.(env|dev\.vars)($|[.~_-])", name):
        return False
    return not (_NO_SECRETS & set(re.split("[._-]", name)) or name.endswith(_SOURCE_CODE))


def claude_directory() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def credentials() -> list[Path]:
    own = [claude_directory() / name for name in (".credentials.json", ".claude.json")]
    return [*(Path.home() / name for name in (*CREDENTIAL_DIRECTORIES, *CREDENTIAL_FILES)), *own]


def settings() -> list[Path]:
    """Those at fixed places, with the guard itself and its log."""
    return [
        *(claude_directory() / name for name in ("settings.json", "settings.local.json", "hooks", HARDEN_RECORD)),
        *(Path.home() / name for name in (".gitconfig", ".config/git/config")),
        *map(Path, (*MANAGED_DIRECTORIES.values(), GUEST_PROGRAM)),
        Path(__file__).parent,
        *(audit.log_path().parent, audit.GUEST_LOG.parent, audit.SOCKET),
    ]
