"""The benchmarks that boot guests. They share one offline stack with the `lan` topology and two guests, one `warm`.

The untuned image has every unit unmasked, all of cloud-init's modules, Debian's own initramfs, and none of our kernel
arguments. Besides the boot, `rebuild` looks for unfetched work, runs Pulumi, configures the guest and takes `base`.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from agentvm import data, policy, process
from agentvm.guest.bake import recipe_for
from agentvm.guest.deployment import Deployment
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh.connection import ADMIN, DEV, Ssh
from agentvm.hosts.local import LocalHost, integrity
from agentvm.hosts.local.netns import unshare
from agentvm.project.keys import Identity
from agentvm.spec import builder_machine
from benchmarks import engine
from benchmarks.measuring import Row, seconds
from tests.vm.site import Site


def rows(wanted: list[str]) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        site = Site(Path(sys.executable).with_name("agentvm"), Path(scratch, "bench"))
        site.set("network.topology", "lan")
        site.set("guests", {"agent": {}, "warm": {"warm": True}})
        try:
            site.agentvm("up", "--no-verify")
            yield from _rows(site, wanted, Path(scratch))
        finally:
            site.agentvm("down", "--force")


def _rows(site: Site, wanted: list[str], scratch: Path) -> Iterator[Row]:
    deployment = site.deployment
    host, agent = deployment.host, deployment.machine("agent")
    assert isinstance(host, LocalHost)
    recipe = recipe_for(site.files.project, deployment.stack.template, host)

    def seconds_until_ssh(guest: str, *command: str) -> float:
        return seconds(site.agentvm, *command, guest) + seconds(site.agentvm, "exec", guest, "--", "true")

    plain: process.Command = ["ssh", "-F", deployment.connect(agent, DEV).config, "-S", "none", "agent", "true"]
    agentvm_exec = partial(seconds, site.agentvm, "exec", "agent", "--", "true")
    yield Row("exec_vs_ssh", agentvm_exec, partial(seconds, process.run, plain), runs=9)
    if "noop_vs_empty" in wanted:
        with engine.noop_row(deployment) as row:
            yield row
    warm, cold = (partial(seconds_until_ssh, guest, "rollback", "base") for guest in ("warm", "agent"))
    yield Row("warm_vs_cold", warm, cold)
    rebuild, first_boot = partial(seconds_until_ssh, "agent", "rebuild"), partial(_time_first_boot, deployment, host)
    yield Row("rebuild_vs_qemu", rebuild, partial(first_boot, host.images.template(recipe.digest), tuned=True))
    if "rebuild_vs_stock" in wanted:
        (untuned := scratch / "untuned").mkdir()
        script, masks = Path(__file__).with_name("untune.sh"), data.CLOUD_INIT / "template/masked-units"
        process.run([*unshare(), "bash", script, host.images.base(recipe), masks], cwd=untuned)
        integrity.write(untuned)
        yield Row("rebuild_vs_stock", rebuild, partial(first_boot, untuned, tuned=False))


def _time_first_boot(deployment: Deployment, host: LocalHost, image: Path, *, tuned: bool) -> float:
    """Return the seconds from starting QEMU to a finished SSH command. Making the disk and seed is not counted."""
    size = deployment.machine("agent")
    machine = builder_machine(deployment.stack).model_copy(update={"cores": size.cores, "memory": size.memory})
    seed = make_seed(machine, Identity(deployment.files).login_key().public)
    ssh = Ssh(deployment.files, host, machine, ADMIN, seed_key=seed.host_key)
    vm = host.vm(machine)
    vm.process.tunes_kernel = tuned
    vm.create(image, seed.iso)
    try:
        host.firewall.store(machine, policy.builder_rules(deployment.with_host_ranges))
        return seconds(vm.start) + seconds(ssh.wait)
    finally:
        ssh.close()
        vm.destroy()
