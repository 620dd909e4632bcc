"""Facts about a forge (a git host such as GitHub): whether a guest may reach it, its host keys and settings pages."""

import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agentvm import process
from agentvm.errors import FailedError, InputError, UnreachableError
from agentvm.guest.deployment import Deployment
from agentvm.project import forges, web
from agentvm.spec import names
from agentvm.spec.work import RepoUrl
from agentvm.text import tail
from agentvm.work.deploy_keys.record import DeployKey, public_key, ssh_port

GITHUB = "github.com"

_KEY_SETTINGS_PAGES = {
    GITHUB: "settings/keys",
    "gitlab.com": "-/settings/repository#js-deploy-keys-settings",
    "codeberg.org": "settings/keys",
    "bitbucket.org": "admin/access-keys",
}


class _GitHubMeta(BaseModel):
    ssh_keys: list[str]


def require_reachable(deployment: Deployment, guest: str, url: RepoUrl) -> None:
    """Raise unless the stack lets this guest reach the URL's git host by SSH."""
    network, declared, host = deployment.stack.network, deployment.stack.guests[guest], url.host
    if f"{host}:{ssh_port(url)}" in declared.holes:
        return
    if declared.egress == "none":
        raise InputError(f"{guest} has `egress: none`, so it reaches no forge", "send the code with `agentvm push`")
    if ssh_port(url) != 22:
        raise InputError(
            f"a guest reaches forges on port 22 only, and this is {url.port}",
            "declare its address and port under `holes` and put them in the URL, or use `agentvm push`",
        )
    if network.isolated and host not in network.forges:
        listed = ", ".join([*network.forges, host])
        raise InputError(f"the gateway relays no SSH to {host}", f"set network.forges to `{listed}`, then `agentvm up`")
    if declared.egress == "allowlist" and not names.entries_allowing(declared.allow, host):
        raise InputError(f"{host} is not on {guest}'s list", f"run `agentvm allow --guest {guest} {host}`")
    if not deployment.forges:
        raise InputError("firewall/forges/ has no addresses, so SSH to every forge is shut", missing_ranges_fix(url))


def missing_ranges_fix(url: RepoUrl) -> str:
    arguments = "" if url.host == GITHUB else f" {url.host} --from FILE"
    return f"record its addresses with `agentvm forges refresh{arguments}`, then `agentvm up`"


def published_host_keys(url: RepoUrl) -> list[str]:
    """Download the forge's host keys. Only GitHub publishes them in a form that a program can read."""
    if (url.host, ssh_port(url)) != (GITHUB, 22):
        return []
    try:
        meta = _GitHubMeta.model_validate_json(web.read(forges.GITHUB_META))
    except (UnreachableError, ValidationError):
        return []
    return list(filter(None, map(public_key, meta.ssh_keys)))


def known_host_keys(url: RepoUrl) -> list[str]:
    """Return the git host's keys from the user's known_hosts. ssh-keygen finds them even if host names are hashed."""
    name = url.host if ssh_port(url) == 22 else f"[{url.host}]:{url.port}"
    found = process.run(["ssh-keygen", "-F", name, "-f", Path.home() / ".ssh/known_hosts"], check=False, timeout=30)
    return host_keys_in(found.stdout.decode(errors="replace"))


def host_keys_in(known_hosts: str) -> list[str]:
    rows = [row for row in map(str.split, known_hosts.splitlines()) if row]
    revoked = {public_key(" ".join(row[2:])) for row in rows if row[0] == "@revoked"}
    keys = {public_key(" ".join(row[1:])) for row in rows if row[0][0] not in "#@"}
    return sorted(filter(None, keys - revoked))


def keys_page(url: RepoUrl) -> str:
    if page := _KEY_SETTINGS_PAGES.get(url.host):
        return f"https://{url.host}/{url.path}/{page}"
    return f"the deploy keys in the settings of {url.identity}"


def revocation(key: DeployKey) -> str:
    return f"Revoke {key.fingerprint} at {keys_page(key.repository)}, then `agentvm repo forget {key.fingerprint}`."


def require_gh(url: RepoUrl) -> None:
    if url.path.count("/") != 1 or (url.host in _KEY_SETTINGS_PAGES and url.host != GITHUB):
        raise InputError(f"--register: {url.identity} is not on GitHub", "leave it out, and add the key by hand")
    if not shutil.which("gh", path=process.search_path()):
        raise InputError("--register: gh is not installed", "install it, or leave --register out")


def register(key: DeployKey, title: str) -> None:
    """Add the key to its GitHub repository through `gh`, which makes it read-only by default."""
    with tempfile.NamedTemporaryFile("w", suffix=".pub") as file:
        print(key.public, file=file, flush=True)
        command = ["gh", "repo", "deploy-key", "add", file.name, "--repo", key.repository.identity, "--title", title]
        result = process.run(command, check=False, timeout=120)
    if result.returncode and b"already in use" not in result.stderr:
        raise FailedError(
            f"gh did not register the key: {' '.join(tail(result.stderr, 3).split())}",
            "run `gh auth login` as an admin of the repository, or leave --register out",
        )
