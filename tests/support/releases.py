"""A stand-in for all of the template's publishers. Every digest is made up."""

import base64
import hashlib
import json
from dataclasses import replace

import pytest

from agentvm.project import pins
from agentvm.spec import Template
from tests.support.publisher import serving


class Published:
    """Fake publishers. Each method publishes a release and makes it the newest."""

    def __init__(self, server):
        self.pages, self.url = server.pages, server.url
        self.claude(Template.model_fields["claude"].default)

    def image(self, build, pve=None):
        name, digest = f"debian-13-generic-amd64-{build}.qcow2", hashlib.sha512(build.encode()).hexdigest()
        self.pages |= {"/debian/": f'<a href="{build}/">', f"/debian/{build}/SHA512SUMS": f"{digest}  {name}\n"}
        url = f"{self.url}/debian/{build}/{name}"
        if pve:
            pve.register_url(url, checksum=digest)
        return url

    def claude(self, version):
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(version.encode()).digest()).decode()
        release = {"version": version, "dist": {"tarball": f"{self.url}/{version}.tgz", "integrity": integrity}}
        self.pages |= dict.fromkeys(["/claude/latest", f"/claude/{version}"], json.dumps(release))

    def node(self, version):
        line = f"{hashlib.sha256(version.encode()).hexdigest()}  node-v{version}-linux-x64.tar.gz\n"
        directories = (f"v{version}", f"latest-v{version.partition('.')[0]}.x")
        self.pages |= {f"/node/{directory}/SHASUMS256.txt": line for directory in directories}


@pytest.fixture
def published(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        debian = replace(pins.PUBLISHERS["debian-13"], index=f"{server.url}/debian/")
        monkeypatch.setitem(pins.PUBLISHERS, "debian-13", debian)
        monkeypatch.setattr(pins, "CLAUDE_RELEASES", f"{server.url}/claude")
        monkeypatch.setattr(pins, "NODE_RELEASES", f"{server.url}/node")
        yield Published(server)
