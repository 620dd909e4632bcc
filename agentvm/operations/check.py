"""The `check` operation, which validates a stack file without contacting its host."""

from pathlib import Path

from agentvm import progress
from agentvm.errors import InputError
from agentvm.policy import proof, rendering
from agentvm.project import Project, StackFiles, cloud_config, dotfiles, forges, mounts, setup_script, shared_settings
from agentvm.project.layout import load_stack
from agentvm.spec import ProxmoxHostSpec, Stack


def check(file: Path | None, stack_name: str | None) -> tuple[Path, Stack]:
    """Validate a stack file (default: the project's) and prove that its firewall rules isolate the guests."""
    if file:
        if file.name.endswith(shared_settings.SUFFIX):
            raise InputError(f"{file.name} is only a part of the stacks that share it", "check one of those")
        stack, forge_ranges = load_stack(file), None
        root = next((above for above in file.absolute().parents if (above / "Pulumi.yaml").is_file()), file.parent)
    else:
        files = Project.locate().stack(stack_name)
        file, root = files.file, files.project.root
        stack, forge_ranges = files.load(), forges.load(files.project)
    mounts.check_stack(Project(root.absolute()), stack)
    for name, guest in stack.guests.items():
        dotfiles.gather(name, guest.home, root)
        setup_script.read(root, f"guests.{name}.setup", guest.setup)
    if stack.template.cloud_config:
        cloud_config.read(root, stack.template.cloud_config)
    proof.require_proof(stack, rendering.render(stack, forge_ranges or ()))
    _check_against_other_stacks(Project(root.absolute()), file, stack)
    return file, stack


def _check_against_other_stacks(project: Project, file: Path, stack: Stack) -> None:
    """Raise if the file is one of the project's stacks, and claims what another stack of its cluster does."""
    if not isinstance(stack.host, ProxmoxHostSpec):
        return
    everything = [StackFiles(project, name) for name in project.stack_names()]
    if len(everything) < 2 or not (own := [each for each in everything if each.file.resolve() == file.resolve()]):
        return
    from agentvm.hosts.proxmox import collisions

    others = []
    for other in (each for each in everything if each not in own):
        try:
            others.append((other, load_stack(other.file)))
        except InputError as error:
            progress.say(f"warning: its ids and addresses were not compared with {other.name}'s: {error.cause}")
    collisions.require_none([(own[0], stack)], others)
