"""The SSH and git settings that give each repository its own key. They are root's, and follow from the record."""

import re
import string
from collections.abc import Sequence

from agentvm import data, templates
from agentvm.spec.work import RepoUrl
from agentvm.work.deploy_keys.record import DeployKey

_KNOWN_HOSTS = "etc/agentvm/deploy-keys/known_hosts"
_IN_A_NAME = string.ascii_letters + string.digits + "-_."


def route_files(keys: Sequence[DeployKey]) -> dict[str, bytes]:
    """By their paths from the guest's root."""
    ssh_config = templates.render(data.CLOUD_INIT / "keys/ssh_config.j2", keys=keys, known_hosts=_KNOWN_HOSTS)
    texts = {
        _KNOWN_HOSTS: "".join(f"{key.alias} {host_key}\n" for key in keys for host_key in key.host_keys),
        "etc/ssh/ssh_config.d/agentvm-deploy-keys.conf": ssh_config,
        "etc/agentvm/deploy-keys/gitconfig": "".join(
            f'[url "{target}"] insteadOf = "{typed}"\n' for typed, target in _rewrites(keys).items()
        ),
    }
    return {path: text.encode() for path, text in texts.items()}


def clone_url(url: RepoUrl) -> str:
    return url.text if url.scheme == "ssh" else f"git@{url.host}:{url.path}.git"


def _rewrites(keys: Sequence[DeployKey]) -> dict[str, str]:
    routed = {
        typed + ending: target + ending
        for key in keys
        for typed, target in _spellings(key.repository, key.alias).items()
        for ending in ("", ".git")
    }
    # git rewrites by the longest prefix, so `app` would capture `app-docs`. Each longer name is mapped to itself.
    spared = [typed + following for typed in routed for following in _IN_A_NAME]
    return dict(zip(spared, spared, strict=True)) | routed


def _spellings(url: RepoUrl, alias: str) -> dict[str, str]:
    user = url.user or "git"
    usual = (f"https://{url.host}/", f"{user}@{url.host}:", f"ssh://{user}@{url.host}/")
    given = url.text.rstrip("/").removesuffix(".git")
    spellings = dict.fromkeys([*(start + url.path for start in usual), given], f"{user}@{alias}:{url.path}")
    if url.scheme == "ssh":  # In its own form: to a plain server, one form's path is absolute and another's is not.
        spellings[given] = re.sub(rf"(?i)(?<=[@/]){re.escape(url.host)}(?=[:/])", alias, given, count=1)
    return spellings
