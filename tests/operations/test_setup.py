"""`setup`, with stub programs that only record how they were called."""

import os
import subprocess
from types import SimpleNamespace

import pytest
from pulumi.automation import PulumiCommand

from agentvm import process
from agentvm.errors import FailedError
from agentvm.operations import setup

NEEDS = SimpleNamespace(packages=lambda: {"nft": "nftables", "/": "base"}, changes=dict)
HOST = SimpleNamespace(system_needs=NEEDS, plugin=None)


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(process, "search_path", lambda: str(tmp_path))
    monkeypatch.setattr(os, "getuid", lambda: 1000)

    def add(*names):
        for name in names:
            (tmp_path / name).write_text(f'#!/bin/sh\necho "{name} $*" >&2\necho "{name} $*" >> {tmp_path}/calls\n')
            (tmp_path / name).chmod(0o755)

    return add


def fail_to_download(**_):
    raise OSError


def test_says_what_it_installs_before_it_uses_sudo(programs, capfd):
    programs("sudo", "apt-get", "pulumi")
    setup.prepare(HOST)
    said, _update, install = capfd.readouterr().err.splitlines()
    assert said.startswith("Installing nftables openssh-client.")
    assert install.startswith("sudo ")
    assert install.endswith("install --no-install-recommends nftables openssh-client")


def test_does_nothing_where_all_is_there(programs, capfd):
    programs("sudo", "apt-get", "pulumi", "ssh", "nft")
    setup.prepare(HOST)
    assert capfd.readouterr().err == ""


def test_names_the_packages_where_there_is_no_apt(programs):
    with pytest.raises(FailedError, match="nftables openssh-client"):
        setup.prepare(HOST)


def test_pulumi_comes_from_its_own_installer_first(programs, monkeypatch, tmp_path):
    programs("ssh", "nft", "curl", "micromamba")
    roots = []
    monkeypatch.setattr(PulumiCommand, "install", lambda root: roots.append(root))
    setup.prepare(HOST)
    assert roots == [str(tmp_path / "data/agentvm/pulumi")]
    assert not (tmp_path / "calls").exists()


def test_pulumi_comes_from_conda_forge_otherwise(programs, monkeypatch, tmp_path):
    programs("ssh", "nft", "curl", "micromamba")
    monkeypatch.setattr(PulumiCommand, "install", fail_to_download)
    setup.prepare(HOST)
    assert "--override-channels --channel conda-forge" in (tmp_path / "calls").read_text()


def test_says_where_pulumi_is_when_neither_works(programs, monkeypatch):
    programs("ssh", "nft", "curl")
    monkeypatch.setattr(PulumiCommand, "install", fail_to_download)
    with pytest.raises(FailedError, match="put `pulumi` on PATH"):
        setup.prepare(HOST)


def test_curl_is_installed_for_pulumis_installer(programs, monkeypatch, tmp_path):
    programs("sudo", "apt-get", "ssh", "nft")
    calls = []
    monkeypatch.setattr(PulumiCommand, "install", lambda root: calls.append((tmp_path / "calls").read_text()))
    setup.prepare(HOST)
    assert calls[0].endswith("install --no-install-recommends curl\n")


@pytest.mark.parametrize("conda", [[], ["micromamba"]])
def test_the_installers_last_lines_are_shown(programs, monkeypatch, capfd, conda):
    def fail(root):
        output = b"curl: (6) Could not resolve host\n\x1b[31;1merror: failed to download\x1b[0m\n"
        raise subprocess.CalledProcessError(1, ["install.sh"], output)

    programs("ssh", "nft", "curl", *conda)
    monkeypatch.setattr(PulumiCommand, "install", fail)
    try:
        setup.prepare(HOST)
        said = capfd.readouterr().err
    except FailedError as error:
        said = error.cause
    assert "curl: (6) Could not resolve host\nerror: failed to download" in said
