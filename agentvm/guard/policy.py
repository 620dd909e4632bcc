"""The lists of protected files. The guard enforces them, and Claude Code's deny rules are generated from them."""

import fnmatch
import os
import re
import sys
from pathlib import Path

from agentvm.guard import audit

# The agent may neither read nor change these paths in a home directory. A trailing slash marks a directory.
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
    " .local/share/opencode/auth.json .local/share/opencode/mcp-auth.json .codex/.credentials.json",
}
# These paths are protected only on the workstation. In a guest, the agent's ordinary work creates and needs them.
WORKSTATION_CREDENTIALS = {
    "a key ring": "Library/Keychains/",
    "a cloud's credentials": ".boto .config/hcloud/ .fly/config.yml .config/.wrangler/config/ .databrickscfg",
    "a registry's credentials": ".docker/config.json .dockercfg .config/containers/auth.json .cargo/credentials"
    " .cargo/credentials.toml .cache/huggingface/token .cache/huggingface/stored_tokens .config/pypoetry/auth.toml"
    " .config/composer/auth.json .composer/auth.json .config/helm/registry/config.json .local/share/gem/credentials"
    " .local/share/uv/credentials/",
    "a file of passwords": ".pgpass .my.cnf .mylogin.cnf",
    "an agent's other sign-ins": ".qwen/oauth_creds.json .gemini/mcp-oauth-tokens.json .codex/.credentials.json",
    "Pulumi's sign-in or state": ".pulumi/credentials.json .pulumi/stacks/ .pulumi/history/ .pulumi/backups/",
}
# These configuration files often contain a token, so on the workstation they are always treated as credentials.
_MAY_HOLD_TOKENS = ".npmrc .yarnrc.yml .bunfig.toml .m2/settings.xml .gradle/gradle.properties .terraformrc"
# On the workstation, the agent may not print these environment variables.
SECRET_VARIABLES = ("PROXMOX_VE_API_TOKEN", "AGENTVM_SETUP_TOKEN", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_ACCESS_TOKEN")
SIGN_IN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"  # The agent may not print this one anywhere.
PROJECT_STATE = ".agentvm"  # A directory with this name is protected wherever it is.
_STATE_SUBDIRECTORIES = ("projects", "jail", "shared")  # All of agentvm's state, except the audit log.

# The agent may not write these paths, wherever they are: they hold code that runs automatically, or permission rules.
SETTING_DIRECTORIES = (".claude/hooks", ".git/hooks", ".codex", ".opencode")
SETTING_FILES = (
    *(".claude/settings.json", ".claude/settings.local.json", ".mcp.json", ".git/config"),
    *("opencode.json", "opencode.jsonc"),
)
CODEX_WORKTREES = ".codex/worktrees"  # These are checkouts, and not settings.

MANAGED_DIRECTORIES = {"linux": "/etc/claude-code", "darwin": "/Library/Application Support/ClaudeCode"}
CODEX_DIRECTORY, OPENCODE_DIRECTORY = "/etc/codex", "/etc/opencode"
GUEST_PROGRAM = "/usr/local/lib/agentvm-guard"
IN_GUEST = __file__.startswith(f"{GUEST_PROGRAM}/")
RUN_FILE = Path("/run/agentvm-run.json")  # A guest's job runner names the running job's checkout here.
HARDEN_RECORD = "agentvm-harden.json"

_CODEX_HOME_SETTINGS = ("config.toml", "hooks.json", "rules", ".env")
_EXAMPLE_WORDS = {"example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"}
_SOURCE_SUFFIXES = (".js", ".ts", ".py", ".md")


def is_env_file(name: str) -> bool:
    if not re.match(r"\.(env|dev\.vars)($|[.~_-])", name):
        return False
    return not (_EXAMPLE_WORDS & set(re.split("[._-]", name)) or name.endswith(_SOURCE_SUFFIXES))


def env_file_matching(pattern: str) -> str:
    """Return a .env file name that the glob pattern matches, or "" if there is none or the pattern lacks "env"."""
    name = pattern.rpartition("/")[2]
    if "env" not in name or pattern.startswith("!"):
        return ""
    if is_env_file(name):
        return name
    return ".env" if fnmatch.fnmatchcase(".env", name) else ""


def unprintable_variables() -> tuple[str, ...]:
    return (SIGN_IN_VARIABLE, *(() if IN_GUEST else SECRET_VARIABLES))


def agent_directories() -> list[Path]:
    """Return the directories of the user's from which an agent takes its settings."""
    usual = (Path.home() / name for name in (".codex", ".config/opencode", ".opencode"))
    return [claude_directory(), *usual, *_paths_from_environment("CODEX_HOME", "OPENCODE_CONFIG_DIR")]


def claude_directory() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute()


def home_credentials(*, workstation: bool) -> list[str]:
    """Return the paths of credentials, relative to a home directory. A trailing slash marks a directory."""
    state = [f".local/state/agentvm/{name}/" for name in _STATE_SUBDIRECTORIES]
    more = [*WORKSTATION_CREDENTIALS.values(), _MAY_HOLD_TOKENS, *state] if workstation else []
    return " ".join([*CREDENTIALS.values(), *more]).split()


def credential_paths() -> list[Path]:
    """Return the absolute paths of credentials, including any that macOS or an environment variable relocates."""
    paths = [Path.home() / name for name in home_credentials(workstation=not IN_GUEST)]
    paths += [claude_directory() / name for name in (".credentials.json", ".claude.json")]
    paths += [home / "auth.json" for home in _paths_from_environment("CODEX_HOME")]
    if IN_GUEST:
        return paths
    states = _paths_from_environment("XDG_STATE_HOME")
    states += [Path.home() / "Library/Application Support"] if sys.platform == "darwin" else []
    paths += [state / "agentvm" / name for state in states for name in _STATE_SUBDIRECTORIES]
    paths += [home / "credentials.json" for home in _paths_from_environment("PULUMI_HOME", "PULUMI_CREDENTIALS_PATH")]
    return paths + _paths_from_environment("PULUMI_CONFIG_PASSPHRASE_FILE")


def _paths_from_environment(*variables: str) -> list[Path]:
    return [Path(value) for name in variables if os.path.isabs(value := os.environ.get(name, ""))]


def setting_paths() -> list[Path]:
    """Return the absolute paths that the agent may not write: settings, hooks, the guard's code and the audit log."""
    return [
        *(claude_directory() / name for name in ("settings.json", "settings.local.json", "hooks", HARDEN_RECORD)),
        *(Path.home() / name for name in (".gitconfig", ".config/git/config", ".config/opencode")),
        *_paths_from_environment("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
        *(home / name for home in _paths_from_environment("CODEX_HOME") for name in _CODEX_HOME_SETTINGS),
        *map(Path, (*MANAGED_DIRECTORIES.values(), CODEX_DIRECTORY, OPENCODE_DIRECTORY, GUEST_PROGRAM)),
        Path(__file__).parent,
        *(audit.log_path().parent, audit.GUEST_LOG.parent, audit.SOCKET),
        *(RUN_FILE, Path("/var/lib/agentvm-homes")),
    ]
