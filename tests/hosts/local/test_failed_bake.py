"""A bake that fails. The builder is a real QEMU whose disk has no operating system, and SSH is a stub."""

import subprocess

import pytest

from agentvm.errors import FailedError
from agentvm.guest import bake
from agentvm.guest.ssh.connection import Ssh
from agentvm.hosts.local.images import LocalImages
from agentvm.policy import rendering
from agentvm.spec import Download, Recipe, builder_machine
from tests.hosts.local.lab import Lab, blank_image

PIN = Download(url="https://publisher.example/file", checksum="sha256:" + "0" * 64)


def fail_in_the_script(ssh, command, *, log, **_):
    if failed := command[-1].endswith("bake.sh"):
        log.write_text("== run_setup\nthe cause of it all\n")
    return subprocess.CompletedProcess(command, int(failed))


def test_failed_bake_shows_its_log_is_not_cached_and_leaves_no_builder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    base = blank_image(tmp_path / "base")
    monkeypatch.setattr(LocalImages, "base", lambda *_: base)
    monkeypatch.setattr(Ssh, "wait", lambda _: None)
    monkeypatch.setattr(Ssh, "run", fail_in_the_script)
    recipe = Recipe(stock=PIN, disk="8GiB", packages=(), setup="false", claude_version="1.0.0", claude=PIN, scripts="")
    with Lab(tmp_path, {}, acceleration="emulation") as lab:
        files, stack = lab.deployment.files, lab.deployment.with_host_ranges
        builder = builder_machine(stack)
        rules = rendering.rules_of(stack, builder.name, ())
        with pytest.raises(FailedError, match="the cause of it all"):
            bake.bake(files, lab.host, builder, recipe, rules=rules, dns=(), stock=None)
        assert lab.host.images.find(recipe) is None
        assert list(files.private("vms").iterdir()) == []
