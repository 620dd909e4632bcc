"""Boot a builder once, install everything, and keep its disk."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Address

from agentvm import progress
from agentvm.errors import InputError
from agentvm.guest import boot, evidence, payload
from agentvm.guest.seed import make_seed
from agentvm.guest.ssh.connection import ADMIN, Ssh
from agentvm.hosts import Host
from agentvm.policy import Ruleset, fw
from agentvm.project import Project, StackFiles, node, patches, pins
from agentvm.project.keys import Identity
from agentvm.spec import Download, Machine, Recipe, Template

TIMEOUT = 3 * 3600  # Installing onto a stock image under emulation is slow.


def recipe_for(project: Project, template: Template, host: Host) -> Recipe:
    return Recipe(
        stock=None if host.images.builds_base(template) else pins.image(project, template.image),
        disk=template.model_dump()["disk"],
        packages=tuple(sorted(template.packages)),
        setup=setup_script(project, template),
        claude_version=template.claude,
        claude=pins.claude(project, template.claude),
        scripts=payload.digest(payload.shipped("template")),
        node=node.pinned(project, template.node) if template.node else None,
        patched=patches.requested(project),
    )


def pinned_recipe(project: Project, template: Template, host: Host) -> Recipe | None:
    """With no download. None while a pin is missing, or a file cannot be read: `up` would say which."""
    needed = [pins.claude_name(template.claude), *([node.pin_name(template.node)] if template.node else [])]
    if isinstance(template.image, str) and not host.images.builds_base(template):
        needed.append(template.image)
    try:
        return recipe_for(project, template, host) if pins.of(project).keys() >= set(needed) else None
    except InputError:
        return None


def setup_script(project: Project, template: Template) -> str:
    """`setup` is the script itself, or the path of a .sh file in the project."""
    if not re.fullmatch(r"[\w./-]+\.sh", name := template.setup.strip()):
        return template.setup
    try:
        return (project.root / name).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError):
        raise InputError(
            f"template.setup: {name} cannot be read as text", "give its path from the project's directory"
        ) from None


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
    if image := host.images.find(recipe):
        return image
    seed = make_seed(machine, Identity(stack).login_key().public, dns)
    ssh = Ssh(stack, host, machine, ADMIN, seed_key=seed.host_key)
    log = stack.new_log("bake")
    if host.witness:
        host.witness.remove()  # It has the builder's address.
    with host.images.builder(machine, recipe, stock, seed.iso, rules):
        progress.say("booting the builder")
        boot.confirm(host, machine, fw.render(rules))
        if host.witness:
            host.witness.mark(machine, rules)
        host.vm(machine).start()
        try:
            ssh.wait()
            evidence.require_of_builder(host, machine, ssh)  # Before it runs anything that it downloads.
            progress.say(f"installing; the log is {log}")
            payload.deliver(ssh, bake_payload(recipe, dns), "bake.sh", log, timeout=TIMEOUT)
        finally:
            ssh.close()
        host.vm(machine).stop(graceful=True)
        return host.images.keep(machine, recipe)


def bake_payload(recipe: Recipe, dns: Sequence[IPv4Address]) -> payload.Payload:
    settings = {
        "packages/stack": "".join(f"{package}\n" for package in recipe.packages),
        "claude": _release(recipe.claude_version, recipe.claude),
        "node": _release(node.version_of(recipe.node), recipe.node) if recipe.node else "",
        "resolv.conf": resolv_conf(dns),
        "setup": recipe.setup,
    }
    return payload.shipped("template") | {name: text.encode() for name, text in settings.items()}


def _release(version: str, download: Download) -> str:
    return f"{version} {download.url} {download.checksum.replace(':', ' ')}\n"


def resolv_conf(dns: Sequence[IPv4Address]) -> str:
    return "".join(f"nameserver {address}\n" for address in dns)
