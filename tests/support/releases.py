"""A stand-in for all of the template's publishers. Every digest is made up."""

import base64
import hashlib
import json
from dataclasses import replace

import pytest

from agentvm.agents import AGENTS
from agentvm.project import agent_releases, pins, tools
from tests.support.publisher import serving


class Published:
    """Fake publishers. Each method publishes a release and makes it the newest."""

    def __init__(self, server):
        self.pages, self.url = server.pages, server.url
        for name, agent in AGENTS.items():
            self.agent(name, agent.package.version)
        self.uv(tools.UV.version_of(tools.UV.shipped))

    def image(self, build, pve=None):
        name, digest = f"debian-13-generic-amd64-{build}.qcow2", hashlib.sha512(build.encode()).hexdigest()
        self.pages |= {"/debian/": f'<a href="{build}/">', f"/debian/{build}/SHA512SUMS": f"{digest}  {name}\n"}
        url = f"{self.url}/debian/{build}/{name}"
        if pve:
            pve.register_url(url, checksum=digest)
        return url

    def claude(self, version):
        self.agent("claude", version)

    def agent(self, name, version):
        package = AGENTS[name].package
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(version.encode()).digest()).decode()
        release = {"version": version, "dist": {"tarball": f"{self.url}/{version}.tgz", "integrity": integrity}}
        self.pages |= dict.fromkeys(
            [f"/npm/{package.name}/{each}" for each in ("latest", version + package.version_suffix)],
            json.dumps(release),
        )

    def node(self, version):
        line = f"{hashlib.sha256(version.encode()).hexdigest()}  node-v{version}-linux-x64.tar.gz\n"
        directories = (f"v{version}", f"latest-v{version.partition('.')[0]}.x")
        self.pages |= {f"/node/{directory}/SHASUMS256.txt": line for directory in directories}

    def uv(self, version):
        platforms = ("macosx_10_12_x86_64", "manylinux_2_28_aarch64", "musllinux_1_1_x86_64", "manylinux_2_17_x86_64")
        names = [f"uv-{version}-py3-none-{platform}.whl" for platform in platforms]
        wheels = [{"filename": name, "url": f"../{name}", "digests": {"sha256": _sha256(name)}} for name in names]
        self.pages["/uv/json"] = json.dumps({"info": {"version": version}, "urls": wheels})

    def rust(self, version):
        manifest = f"""
            [pkg.rust]
            version = "{version} (000000000 2026-01-01)"
            [pkg.rust.target.x86_64-unknown-linux-gnu]
            xz_url = "{self.url}/rust/2026-01-01/rust-{version}-x86_64-unknown-linux-gnu.tar.xz"
            xz_hash = "{_sha256(version)}"
        """
        self.pages |= {f"/rust/channel-rust-{channel}.toml": manifest for channel in ("stable", version)}

    def maven(self, version):
        listed = "".join(f"<version>{each}</version>" for each in ("3.0.5", version, "3.99.0-rc-1", "4.0.0"))
        self.pages["/maven/maven-metadata.xml"] = f"<metadata>{listed}</metadata>"
        self.pages[f"/maven/{version}/apache-maven-{version}-bin.tar.gz.sha512"] = "5" * 128

    def go(self, version, archive, listed_hash):
        release = f"v0.0.1-go{version}.linux-amd64"
        others = ("v0.0.1-go1.9.2.linux-amd64", "v0.0.1-go1.99rc1.linux-amd64", "v0.0.1-go1.99.0.darwin-arm64")
        self.pages["/go/golang.org/toolchain/@v/list"] = "\n".join([release, *others])
        self.pages[f"/go/golang.org/toolchain/@v/{release}.zip"] = archive
        record = f"1\ngolang.org/toolchain {release} {listed_hash}\ngolang.org/toolchain {release}/go.mod h1:other\n"
        self.pages[f"/sum/lookup/golang.org/toolchain@{release}"] = record


def _sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def published(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        debian = replace(pins.PUBLISHERS["debian-13"], index=f"{server.url}/debian/")
        monkeypatch.setitem(pins.PUBLISHERS, "debian-13", debian)
        monkeypatch.setattr(agent_releases, "REGISTRY", f"{server.url}/npm")
        monkeypatch.setattr(pins, "NODE_RELEASES", f"{server.url}/node")
        for name in ("uv", "rust", "maven"):
            monkeypatch.setattr(tools, f"{name.upper()}_RELEASES", f"{server.url}/{name}")
        monkeypatch.setattr(tools, "GO_PROXY", f"{server.url}/go")
        monkeypatch.setattr(tools, "GO_CHECKSUMS", f"{server.url}/sum")
        yield Published(server)
