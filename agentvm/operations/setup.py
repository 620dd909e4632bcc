"""Installs what agentvm needs and the workstation lacks. It says what, before it uses sudo."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from agentvm import files, process, progress
from agentvm.engine.binary import find_pulumi, own_pulumi_home
from agentvm.errors import FailedError
from agentvm.finding import Finding
from agentvm.hosts import Host
from agentvm.text import tail

_PROGRAMS = {"ssh": "openssh-client"}
_FOR_PULUMIS_INSTALLER = {"curl": "curl"}  # It downloads with nothing else, and Ubuntu's desktop has none.
_CONDA_TOOLS = ("micromamba", "mamba", "conda")
_OLDEST_GIT = (2, 33)  # For `rev-list --no-commit-header`.


def diagnose(host: Host) -> list[Finding]:
    pulumi, missing = find_pulumi(), missing_packages(host)
    fix = "`agentvm up` installs it"
    by_hand = None if shutil.which("apt-get") else "install your system's own"
    return [
        Finding("pulumi", "ok", str(pulumi)) if pulumi else Finding("pulumi", "problem", "not installed", fix),
        Finding("programs", "problem", f"missing: {' '.join(missing)}", by_hand or fix)
        if missing
        else Finding("programs", "ok", "all are installed"),
        *_git_faults(),
    ]


def prepare(host: Host) -> None:
    if missing := missing_packages(host):
        install_packages(missing)
    for what, command in host.system_needs.changes().items() if host.system_needs else ():
        _must([*_announce(what), *command])
    if not find_pulumi():
        install_pulumi()
    if host.plugin:
        host.plugin.prepare()


def missing_packages(host: Host) -> list[str]:
    def present(need: str) -> bool:
        return Path(need).exists() if need.startswith("/") else bool(shutil.which(need, path=process.search_path()))

    for_host = host.system_needs.packages() if host.system_needs else {}
    needs = _PROGRAMS | for_host | ({} if find_pulumi() else _FOR_PULUMIS_INSTALLER)
    return sorted({package for need, package in needs.items() if not present(need)})


def install_packages(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        raise FailedError(f"these Debian packages are missing: {' '.join(packages)}", "install your system's own")
    apt = [*_announce(f"Installing {' '.join(packages)}."), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    process.attach([*apt, "update"])  # A broken third-party source fails this, and does no harm.
    _must([*apt, "install", "--no-install-recommends", *packages])


def install_pulumi() -> None:
    """With Pulumi's own installer, or else conda-forge's build."""
    home = own_pulumi_home()
    progress.say(f"Installing the Pulumi CLI in {home}.")
    from pulumi.automation import PulumiCommand

    try:
        PulumiCommand.install(root=str(home))
        return
    except Exception as error:  # The installer has no error type of its own.
        failure = f"Pulumi's installer failed: {_last_words(error)}"
    if not (tool := next(filter(shutil.which, _CONDA_TOOLS), None)):
        raise FailedError(
            failure,
            f"put `pulumi` on PATH: {'`brew install pulumi`' if _is_macos() else 'https://www.pulumi.com/docs/install/'}",
        )
    progress.say(f"{failure}\nTrying conda-forge.")
    files.remove(home)
    # Without its dependencies: the SDK and Python are agentvm's own.
    options = ["--yes", "--no-deps", "--override-channels", "--channel", "conda-forge", "--prefix", str(home)]
    process.run([tool, "create", *options, "pulumi-core", "pulumi-sdk-python"])


def _last_words(error: Exception) -> str:
    if not isinstance(error, subprocess.CalledProcessError):
        return tail(str(error)) or type(error).__name__
    # It writes in colour, and ends with six lines of advice that follow the cause.
    return tail(re.sub(rb"\x1b\[[0-9;]*m", b"", error.output or b"").replace(b"\r", b"\n"), 10) or str(error)


def _git_faults() -> list[Finding]:
    """Until its command line tools are installed, a Mac's `git` is a stub that fails."""
    said = process.run(["git", "--version"], check=False).stdout if shutil.which("git") else b""
    found = re.search(rb"version (\d+)\.(\d+)", said)
    if found and (int(found[1]), int(found[2])) >= _OLDEST_GIT:
        return []
    detail = f"`push`, `pull` and `run` need git {'.'.join(map(str, _OLDEST_GIT))} or later"
    fix = "run `xcode-select --install`, or `brew install git`" if _is_macos() else "install your system's own"
    return [Finding("git", "warning", detail, fix)]


def _is_macos() -> bool:
    return sys.platform == "darwin"


def _announce(what: str) -> list[str]:
    """Say what root is wanted for, and return the words that get it."""
    sudo = ["sudo"] if os.getuid() else []
    progress.say(f"{what} This needs root{', so sudo may ask for your password' if sudo else ''}.")
    return sudo


def _must(command: process.Command) -> None:
    if process.attach(command):
        raise FailedError(f"`{' '.join(map(str, command))}` failed", "run it yourself, then try again")
