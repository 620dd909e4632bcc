"""Which modules and programs a command loads. That decides how fast it starts, and can be tested without a clock."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentvm import files
from tests.support import stacks
from tests.support.pve import tokens

PRINT_IMPORTS_AT_EXIT = """
import atexit, json, sys
before = set(sys.modules)
atexit.register(lambda: print(json.dumps(sorted(set(sys.modules) - before))))
from agentvm.entry import main
main()
"""


def loaded_modules(*arguments, cwd):
    command = [sys.executable, "-c", PRINT_IMPORTS_AT_EXIT, *arguments]
    ended = subprocess.run(command, cwd=cwd, input="", capture_output=True, text=True, check=True)
    return set(json.loads(ended.stdout.splitlines()[-1]))


def test_help_loads_the_parser_and_no_other_library(tmp_path):
    modules = loaded_modules("--help", cwd=tmp_path)
    libraries = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    assert {"agentvm", "typer"} <= libraries
    assert libraries <= {"agentvm", "typer", "click", "annotated_doc", "shellingham"}
    parts = {name.split(".")[1] for name in modules if name.startswith("agentvm.")}
    assert parts <= {"cli", "entry", "errors", "progress", "text"}


def test_exec_loads_nothing_that_only_other_commands_need(tmp_path, monkeypatch):
    stacks.project(tmp_path, lab=stacks.text(stacks.LOCAL, {"network.topology": "isolated"}))
    files.write(tmp_path / "bin" / "ssh", "#!/bin/sh\n", 0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    modules = loaded_modules("exec", "--", "true", cwd=tmp_path)
    assert "agentvm.guest.ssh.connection" in modules
    slow = {"agentvm.policy.proof", "asyncio", "netaddr", "pulumi", "pycdlib", "pytest", "requests", "rich"}
    assert modules & slow == set()


@pytest.mark.system
@pytest.mark.parametrize("own_passphrase", [False, True])
def test_daily_commands_run_pulumi_only_to_decrypt_the_token(cli, lab, pve, monkeypatch, own_passphrase):
    if own_passphrase:
        monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "the user's own")
    lab.isolate().plant_guest(name="gateway")
    vm = lab.plant_guest()
    pulumi = lab.deployment().engine()
    pulumi.select()
    pulumi.set_secret("agentvm:token", tokens.confine(lab, monkeypatch).pve.token)
    monkeypatch.delenv("PROXMOX_VE_API_TOKEN")

    programs, popen = [], subprocess.Popen.__init__

    def record_program(self, command, *arguments, **options):
        programs.append(Path(command[0]).name)
        popen(self, command, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", record_program)

    daily = ["check", "schema", "start", "exec -- true", "ssh-config", "allow example.org", "status", "snapshot mine"]
    daily += ["snapshots", "rollback mine --force", "log", "runs", "firewall render", "stop --force"]
    for command in daily if not own_passphrase else ["start", "stop --force"]:
        ended = cli(*command.split())
        assert ended.status == 0, (command, ended)
    assert [event.event for event in pve.power_events if event.vmid == vm.id][:1] == ["start"]
    assert programs.count("pulumi") == 1  # The commands share one process here, and so its cache.

    monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "another")
    assert cli("snapshots").status == (2 if own_passphrase else 0)
