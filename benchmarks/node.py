"""The benchmark on a real Proxmox node: `rebuild` beside a linked clone of the same template, made by hand with `qm`.

The node is named as for `make test-node`. AGENTVM_NODE_QM is the command that runs `qm` on it as root, such as
`ssh root@pve qm`. The stack has one guest and no gateway, and is removed afterwards.

The baseline only clones and boots. `rebuild` also looks for unfetched work, deletes the old VM, sets the firewall and
sees it enforced, configures the guest and takes `base`.
"""

import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from agentvm import process
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh.connection import ADMIN, BOOT_TIMEOUT, Ssh, disconnect
from agentvm.hosts.proxmox import hardware, templates
from agentvm.hosts.proxmox.host import ProxmoxHost
from agentvm.project.keys import Identity
from agentvm.waiting import eventually
from benchmarks.measuring import Row, seconds
from tests.node import project

QM_VARIABLE = "AGENTVM_NODE_QM"

_BASELINE = "baseline"


def rows(wanted: list[str]) -> Iterator[Row]:
    if missing := [*project.missing_variables(), *([] if os.environ.get(QM_VARIABLE) else [QM_VARIABLE])]:
        print(f"rebuild_vs_qm: no real node is named: set {', '.join(missing)}", file=sys.stderr)
        return
    _qm("list")  # A wrong command should show before the bake.
    with ExitStack() as cleanup:
        # The project stays if `down` fails, since its state is needed to try again.
        scratch = Path(tempfile.mkdtemp(dir="/var/tmp"))
        owner = project.make_project("lan", scratch, cleanup.enter_context(pytest.MonkeyPatch.context()))
        try:
            owner.agentvm("up", "--no-verify")
            yield Row("rebuild_vs_qm", partial(_time_rebuild, owner), partial(_time_bare_clone, owner))
        finally:
            owner.agentvm("down", "--all", "--force")
            shutil.rmtree(scratch)


def _time_rebuild(owner: project.Owner) -> float:
    owner.agentvm("start")  # The baseline stops the guest, and a running guest is more work to rebuild.
    return seconds(owner.agentvm, "rebuild") + seconds(owner.agentvm, "exec", "--", "true")


def _time_bare_clone(owner: project.Owner) -> float:
    """Return the seconds from `qm clone` to a finished SSH command. Making and uploading the seed is not counted."""
    deployment = owner.deployment
    host, guest = deployment.host, deployment.machine("agent")
    assert isinstance(host, ProxmoxHost)
    (template,) = templates.in_service(host.node)
    vmid = deployment.stack.template.builder_id + 1  # This id is for the gateway, which the stack lacks.
    # The clone borrows the guest's address. `agentvm stop` would stop the witness too, which runs during a rebuild.
    host.vm(guest).stop(graceful=True)
    disconnect(deployment.files, host, guest)

    seed = make_seed(guest, Identity(deployment.files).login_key().public)
    ssh = Ssh(deployment.files, host, guest, ADMIN, purpose=_BASELINE, seed_key=seed.host_key)
    ssh.write_config()
    with ExitStack() as cleanup:
        settings = {
            hardware.SEED: host.node.upload_seed(_BASELINE, seed.iso),
            "net0": replace(hardware.nics(guest)["net0"], firewall=False),
            "cores": guest.cores,
            "memory": guest.memory,
        }
        cleanup.callback(host.node.delete_seed, _BASELINE)
        start = time.perf_counter()
        _qm("clone", template.id, vmid, "--full=0")
        cleanup.callback(_qm, "destroy", vmid)
        _qm("set", vmid, *(f"--{key}={value}" for key, value in settings.items()))
        _qm("start", vmid)
        cleanup.callback(_qm, "stop", vmid)
        _await_login(ssh)
        return time.perf_counter() - start


def _await_login(ssh: Ssh) -> None:
    """Run plain `ssh` until it succeeds. `Ssh.wait` would give up, since the stack's own guest is stopped."""
    login: process.Command = ["ssh", "-F", ssh.config, "-S", "none", ssh.alias, "true"]
    if not eventually(lambda: not process.run(login, check=False).returncode, timeout=BOOT_TIMEOUT, interval=0.3):
        raise TimeoutError(f"the bare clone did not answer SSH within {BOOT_TIMEOUT} s")


def _qm(*arguments: object) -> None:
    process.run([*shlex.split(os.environ[QM_VARIABLE]), *map(str, arguments)])
