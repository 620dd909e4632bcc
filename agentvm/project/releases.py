"""Finding releases newer than those pinned for the guests' template image, and preparing the edits to update them."""

import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from agentvm.agents import AGENTS
from agentvm.errors import InputError
from agentvm.project import agent_releases, edit, pins, shared_settings, tools
from agentvm.project.edit import Edit
from agentvm.project.layout import Project, StackFiles
from agentvm.project.pins import version_key
from agentvm.spec import Download, Template


@dataclass(frozen=True)
class Release:
    what: str  # This is the name to show: an agent, Node, a tool or the image's name.
    old: str | None  # This is None if nothing has been pinned yet.
    new: str
    pin: str
    download: Download
    agent: str | None = None  # If it is an agent's, the key of `template` that has its version.


def newer(project: Project, template: Template, *, image: bool, agents: Collection[str]) -> list[Release]:
    """Return the releases newer than the pinned ones. A custom image and an exact Node.js version are skipped."""
    pinned, found = pins.load(project), []
    if image and isinstance(name := template.image, str):
        newest, old = pins.PUBLISHERS[name].newest(), pinned.get(name)
        found.append(Release(name, _build_name(old) if old else None, _build_name(newest), name, newest))
    for key, has in template.agent_versions.items():
        if key in agents and version_key(version := agent_releases.newest(agent := AGENTS[key])) > version_key(has):
            pin, download = agent_releases.pin_name(key, version), agent_releases.look_up(agent, version)
            found.append(Release(agent.title, has, version, pin, download, agent=key))
    if template.node and "." not in template.node:
        newest, old = pins.node_release(template.node), pinned.get(pin := pins.node_name(template.node))
        found.append(Release("Node", pins.node_version(old) if old else None, pins.node_version(newest), pin, newest))
    for tool in tools.wanted(template):
        current, version = tool.current(project), tool.newest()
        old_version = tool.version_of(current) if current else None
        # The versions are compared first, because pinning Go downloads it.
        if old_version is None or version_key(version) > version_key(old_version):
            found.append(Release(tool.title, old_version, version, tool.name, tool.release(version)))
    return [each for each in found if each.old is None or version_key(each.new) > version_key(each.old)]


def edits(stack: StackFiles, releases: Sequence[Release], patched: datetime | None) -> list[Edit]:
    """Return the file edits that update to `releases`, without applying them, so that the user can review them."""
    project = stack.project
    with tempfile.TemporaryDirectory() as scratch:
        draft = StackFiles(Project(Path(scratch)), stack.name)
        copies = {stack.file: draft.file} | {
            path_of(project): path_of(draft.project) for path_of in (pins.path_of, pins.patches_file)
        }
        draft.file.parent.mkdir()
        for original in filter(Path.exists, copies):
            shutil.copyfile(original, copies[original])
        if shared := shared_settings.named_by(stack.file):
            shutil.copyfile(shared, draft.file.with_name(shared.name))
        for release in releases:
            pinned = pins.load(draft.project) | {release.pin: release.download}
            if release.agent:
                edit.set_key(draft, ("template", release.agent), release.new)
                if release.old and not _other_stack_may_use(stack, release.agent, release.old):
                    pinned.pop(agent_releases.pin_name(release.agent, release.old), None)
            pins.write(draft.project, pinned)
        if patched:
            pins.request_patches(draft.project, patched)
        changes = [
            Edit(original, original.read_bytes() if original.exists() else None, copy.read_bytes())
            for original, copy in copies.items()
            if copy.exists()
        ]
    return [each for each in changes if each.before != each.after]


def _other_stack_may_use(stack: StackFiles, agent: str, version: str) -> bool:
    others = [StackFiles(stack.project, name) for name in stack.project.stack_names() if name != stack.name]
    try:
        return any(other.load().template.agent_versions.get(agent) == version for other in others)
    except InputError:
        return True


def _build_name(image: Download) -> str:
    """Return the name of the dated directory that the image is published in."""
    return image.url.split("/")[-2]
