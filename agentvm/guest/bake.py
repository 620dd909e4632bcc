"""Bakes a template's image: boots a builder VM, installs everything in it, and keeps its disk."""

from collections.abc import Sequence
from ipaddress import IPv4Address

from agentvm import progress
from agentvm.agents import AGENTS
from agentvm.agents.agent import Agent
from agentvm.errors import InputError
from agentvm.guest import boot, cloud_config, evidence, payload
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh.connection import ADMIN, Ssh
from agentvm.hosts import Host
from agentvm.policy import Ruleset, fw
from agentvm.project import Project, StackFiles, agent_releases, pins, tools
from agentvm.project.keys import Identity
from agentvm.project.setup_script import read as read_script
from agentvm.spec import Download, Machine, Recipe, Template
from agentvm.spec.recipe import AgentRelease

TIMEOUT = 3 * 3600  # Installing onto a stock image under emulation is slow.


def recipe_for(project: Project, template: Template, host: Host) -> Recipe:
    return Recipe(
        # This comes first, so that a mistake in the file is reported before any version is looked up.
        cloud_config=cloud_config.for_recipe(project, template.cloud_config) if template.cloud_config else None,
        stock=None if template.image == host.images.buildable_base else pins.image(project, template.image),
        disk=template.model_dump()["disk"],
        packages=tuple(sorted({*template.packages, *tools.packages(template)})),
        setup=setup_script(project, template),
        scripts=payload.digest(payload.shipped("template")),
        node=pins.node(project, template.node) if template.node else None,
        patched=pins.patches_requested(project),
        tools={tool.name: tool.pinned(project) for tool in tools.wanted(template)},
        agents={name: _release(project, AGENTS[name], version) for name, version in template.agent_versions.items()},
    )


def _release(project: Project, agent: Agent, version: str) -> AgentRelease:
    pin = agent_releases.pinned(project, agent, version)
    return AgentRelease(url=pin.url, checksum=pin.checksum, version=version, program=agent.package.program)


def pinned_recipe(project: Project, template: Template, host: Host) -> Recipe | None:
    """Return the image's recipe from the versions in pins.json, or None if one is missing or a file is unreadable."""
    try:
        return None if missing_pins(project, template, host) else recipe_for(project, template, host)
    except InputError:
        return None


def missing_pins(project: Project, template: Template, host: Host) -> list[str]:
    """Return the names of the downloads that `recipe_for` would have to look up, and add to pins.json."""
    needed = [agent_releases.pin_name(*each) for each in template.agent_versions.items()]
    needed += [pins.node_name(template.node)] if template.node else []
    needed += [tool.name for tool in tools.wanted(template) if not tool.shipped]
    if isinstance(template.image, str) and template.image != host.images.buildable_base:
        needed.append(template.image)
    return sorted(set(needed) - pins.load(project).keys())


def check_files(project: Project, template: Template) -> None:
    """Raise if the template's setup script or cloud-config is unusable. Unlike `recipe_for`, this fetches nothing."""
    setup_script(project, template)
    if template.cloud_config:
        cloud_config.for_recipe(project, template.cloud_config)


def setup_script(project: Project, template: Template) -> str:
    """Return the template's setup script. `template.setup` is either the script or the path of a .sh file."""
    return read_script(project.root, "template.setup", template.setup)


def bake(
    stack: StackFiles,
    host: Host,
    machine: Machine,
    recipe: Recipe,
    *,
    rules: Ruleset,
    dns: Sequence[IPv4Address],
    stock: str | None,
) -> str:
    """Return the name of the image for this recipe, baking it first unless the host has it cached."""
    if image := host.images.find(recipe):
        return image
    seed = make_seed(machine, Identity(stack).login_key().public, dns)
    ssh = Ssh(stack, host, machine, ADMIN, seed_key=seed.host_key)
    vm, log = host.vm(machine), stack.new_log("bake")
    if host.witness:
        host.witness.remove()  # The witness (the firewall-testing VM) has the address that the builder needs.
    with host.images.temporary_builder(machine, recipe, stock, seed.iso, rules):
        progress.status("template", "booting the builder")
        boot.confirm(host.vm(machine), fw.render(rules))
        if host.witness:
            host.witness.mark(machine, rules)
        vm.start()
        try:
            ssh.wait()
            evidence.require_of_builder(host, machine, ssh)  # Prove the firewall works before any download.
            progress.status("template", f"installing; the log is {log}")
            if recipe.cloud_config:
                cloud_config.bake(ssh, bake_payload(recipe, dns), recipe.cloud_config, log, timeout=TIMEOUT)
            else:
                payload.deliver(ssh, bake_payload(recipe, dns), "bake.sh", log, timeout=TIMEOUT)
        finally:
            ssh.close()
        vm.stop(graceful=True)
        return host.images.keep(machine, recipe)


def bake_payload(recipe: Recipe, dns: Sequence[IPv4Address]) -> payload.Payload:
    settings = {
        "packages/stack": "".join(f"{package}\n" for package in recipe.packages),
        "agents": "".join(
            f"{name} {release.program} {_download_line(release.version, release)}"
            for name, release in (recipe.agents or {}).items()
        ),
        "node": _download_line(pins.node_version(recipe.node), recipe.node) if recipe.node else "",
        "tools": "".join(
            f"{name} {_download_line(tools.BY_NAME[name].version_of(download), download)}"
            for name, download in (recipe.tools or {}).items()
        ),
        "resolv.conf": resolv_conf(dns),
        "setup": recipe.setup,
    }
    return payload.shipped("template") | {name: text.encode() for name, text in settings.items()}


def _download_line(version: str, download: Download) -> str:
    return f"{version} {download.url} {download.checksum.replace(':', ' ')}\n"


def resolv_conf(dns: Sequence[IPv4Address]) -> str:
    return "".join(f"nameserver {address}\n" for address in dns)
