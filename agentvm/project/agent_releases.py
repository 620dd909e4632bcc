"""The agents' releases on npm. The stack file has each one's version, and pins.json has its URL and checksum."""

import base64
import json
import re

from agentvm.agents.agent import Agent
from agentvm.errors import InputError, UnreachableError
from agentvm.project import pins, web
from agentvm.project.layout import Project
from agentvm.spec import Download

REGISTRY = "https://registry.npmjs.org"


def pin_name(agent: str, version: str) -> str:
    return f"{agent}-{version}"


def pinned(project: Project, agent: Agent, version: str) -> Download:
    return pins.pinned(project, pin_name(agent.name, version), lambda: look_up(agent, version))


def look_up(agent: Agent, version: str) -> Download:
    url, key = f"{REGISTRY}/{agent.package.name}/{version}{agent.package.version_suffix}", f"template.{agent.name}"
    try:
        release = json.loads(web.read(url))["dist"]
        algorithm, _, digest = release["integrity"].partition("-")
        return Download(url=release["tarball"], checksum=f"{algorithm}:{base64.b64decode(digest).hex()}")
    except web.GoneError:
        raise InputError(f"{key}: {version} is not a release", "write a published version") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnreachableError(f"{url} does not describe a release", f"check {key}") from None


def newest(agent: Agent) -> str:
    url = f"{REGISTRY}/{agent.package.name}/latest"
    try:
        version = json.loads(web.read(url))["version"]
        if re.fullmatch(r"\d+\.\d+\.\d+", version, re.ASCII):
            return str(version)
    except (ValueError, LookupError, TypeError):
        pass
    raise UnreachableError(f"{url} does not name a release", "try later, or add --no-agents")
