"""The files that the policy protects. The guard enforces these lists, and Claude Code's own rules are made of them."""

import os
import re
import sys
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
    "another agent's sign-in": ".codex/auth.json .config/github-copilot/ .gemini/oauth_creds.json"
    " .local/share/opencode/auth.json",
}
# In a guest, ordinary work makes and needs these. On the workstation they are the user's.
WORKSTATION_CREDENTIALS = {
    "a key ring": "Library/Keychains/",
    "a cloud's credentials": ".boto .config/hcloud/ .fly/config.yml .config/.wrangler/config/ .databrickscfg",
    "a registry's credentials": ".docker/config.json .dockercfg .config/containers/auth.json .cargo/credentials"
    " .cargo/credentials.toml .cache/huggingface/token .cache/huggingface/stored_tokens .config/pypoetry/auth.toml"
    " .config/composer/auth.json .composer/auth.json .config/helm/registry/config.json .local/share/gem/credentials",
    "a file of passwords": ".pgpass .my.cnf .mylogin.cnf",
    "Pulumi's sign-in or state": ".pulumi/credentials.json .pulumi/stacks/ .pulumi/history/ .pulumi/backups/",
}
# Settings that often hold a token. On the workstation they count as credentials, whether or not they do.
_MAY_HOLD_TOKENS = ".npmrc .yarnrc.yml .bunfig.toml .m2/settings.xml .gradle/gradle.properties .terraformrc"
# The same goes for these variables.
SECRET_VARIABLES = ("PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_ACCESS_TOKEN")
PROJECT_KEYS = ".agentvm"  # In any directory.
_OWN_STATE = ("projects", "jail", "shared")  # All of agentvm's state directory but the audit log.

# In any directory. What is written there runs later, unasked, or loosens these rules.
SETTING_DIRECTORIES = (".claude/hooks", ".git/hooks")
SETTING_FILES = (".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".git/config")

MANAGED_DIRECTORIES = {"linux": "/etc/claude-code", "darwin": "/Library/Application Support/ClaudeCode"}
GUEST_PROGRAM = "/usr/local/lib/agentvm-guard"
IN_GUEST = __file__.startswith(f"{GUEST_PROGRAM}/")
HARDEN_RECORD = "agentvm-harden.json"

_NO_SECRETS = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
_SOURCE_CODE = (".js", ".ts", ".py", ".md")


def is_env_file(name: str) -> bool:
    if not re.match(r"\.(env|dev\.vars)($|[.~_-])", name):
        return False
    return not (_NO_SECRETS & set(re.split("[._-]", name)) or name.endswith(_SOURCE_CODE))


def claude_directory() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def home_places(*, workstation: bool) -> list[str]:
    """The credentials in a home directory. A directory ends in a slash."""
    state = [f".local/state/agentvm/{name}/" for name in _OWN_STATE]
    more = [*WORKSTATION_CREDENTIALS.values(), _MAY_HOLD_TOKENS, *state] if workstation else []
    return " ".join([*CREDENTIALS.values(), *more]).split()


def credentials() -> list[Path]:
    own = [claude_directory() / name for name in (".credentials.json", ".claude.json")]
    return [*(Path.home() / name for name in home_places(workstation=not IN_GUEST)), *own, *_moved_state()]


def _moved_state() -> list[Path]:
    """agentvm's and Pulumi's secrets, where the system or a variable puts them in another place."""
    if IN_GUEST:
        return []

    def named(*variables: str) -> list[Path]:
        return [Path(value) for name in variables if os.path.isabs(value := os.environ.get(name, ""))]

    states = named("XDG_STATE_HOME") + [Path.home() / "Library/Application Support"] * (sys.platform == "darwin")
    return [
        *(state / "agentvm" / name for state in states for name in _OWN_STATE),
        *(directory / "credentials.json" for directory in named("PULUMI_HOME", "PULUMI_CREDENTIALS_PATH")),
        *named("PULUMI_CONFIG_PASSPHRASE_FILE"),
    ]


def settings() -> list[Path]:
    """Those at fixed places, with the guard itself and its log."""
    return [
        *(claude_directory() / name for name in ("settings.json", "settings.local.json", "hooks", HARDEN_RECORD)),
        *(Path.home() / name for name in (".gitconfig", ".config/git/config")),
        *map(Path, (*MANAGED_DIRECTORIES.values(), GUEST_PROGRAM)),
        Path(__file__).parent,
        *(audit.log_path().parent, audit.GUEST_LOG.parent, audit.SOCKET),
    ]
