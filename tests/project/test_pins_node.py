"""Pinning and installing Node.js, with made-up releases that are laid out like those on nodejs.org."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile

import pytest

from agentvm import data
from agentvm.errors import UnreachableError
from agentvm.guest.bake import bake_payload
from agentvm.hosts.local import base_image
from agentvm.project import Project, pins
from agentvm.spec import Download, Recipe
from tests.support.publisher import serving
from tests.support.stacks import refusal

CLAUDE = Download(url="https://example.org/claude.tgz", checksum="sha256:" + "0" * 64)
RECIPE = Recipe(disk="8GiB", packages=(), setup="", claude_version="1.2.3", claude=CLAUDE, scripts="scripts")


def sums(version, digest):
    others = ("linux-arm64.tar.gz", "linux-x64-musl.tar.gz", "linux-x64.tar.xz", "darwin-x64.tar.gz")
    listed = dict.fromkeys(others, "0" * 64) | {"linux-x64.tar.gz": digest}
    return "".join(f"{digest}  node-v{version}-{name}\n" for name, digest in listed.items())


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        monkeypatch.setattr(pins, "NODE_RELEASES", server.url)
        yield server


@pytest.mark.parametrize(("wanted", "directory"), [("22", "latest-v22.x"), ("22.11.0", "v22.11.0")])
def test_a_version_is_pinned_once_to_a_file_that_stays(site, tmp_path, wanted, directory):
    site.pages[f"/{directory}/SHASUMS256.txt"] = sums("22.11.0", "1" * 64)
    expected = Download(url=f"{site.url}/v22.11.0/node-v22.11.0-linux-x64.tar.gz", checksum="sha256:" + "1" * 64)
    assert pins.node(Project(tmp_path), wanted) == expected
    site.pages.clear()
    assert pins.node(Project(tmp_path), wanted) == expected
    assert list(json.loads((tmp_path / "pins.json").read_text())) == ["version", f"node-{wanted}"]


def test_an_unpublished_version_is_refused(site, tmp_path):
    assert refusal(pins.node, Project(tmp_path), "99").startswith("template.node: 99 is not a release")


@pytest.mark.parametrize(
    "page", ["<h1>Sign in to this network</h1>", sums("220.1.0", "1" * 64)], ids=["portal", "other"]
)
def test_a_list_without_the_build_pins_nothing(site, tmp_path, page):
    site.pages["/latest-v22.x/SHASUMS256.txt"] = page
    with pytest.raises(UnreachableError, match="lists no build of Node 22"):
        pins.node(Project(tmp_path), "22")
    assert not list(tmp_path.iterdir())


def test_only_a_field_that_is_set_changes_the_image():
    first = RECIPE.model_dump_json(include={"disk", "packages", "setup", "claude_version", "claude", "scripts"})
    assert RECIPE.digest == hashlib.sha256(first.encode()).hexdigest()[:16]
    recipes = [RECIPE, *(RECIPE.model_copy(update=more) for more in ({"node": CLAUDE}, {"patched": "2026-01-01"}))]
    assert len({recipe.digest for recipe in recipes}) == 3
    assert len(set(map(base_image.cache_name, recipes))) == 3


def release(version):
    """Return an archive with a fake `node` that prints its version, and with the links to npm."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name in ("bin/node", "lib/node_modules/npm/bin/npm-cli.js", "lib/node_modules/npm/bin/npx-cli.js"):
            entry, script = tarfile.TarInfo(f"node/{name}"), f"#!/bin/sh\necho v{version}\n".encode()
            entry.size, entry.mode, entry.uid = len(script), 0o755, 1000
            tar.addfile(entry, io.BytesIO(script))
        for name in ("npm", "npx"):
            link = tarfile.TarInfo(f"node/bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, f"../lib/node_modules/npm/bin/{name}-cli.js"
            tar.addfile(link)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("served", "listed", "said"),
    [("22.11.0", "22.11.0", ": OK"), ("20.0.0", "22.11.0", "FAILED"), ("20.0.0", "20.0.0", "that is not Node 22.11.0")],
)
def test_the_bake_installs_the_pinned_build_and_no_other(tmp_path, served, listed, said):
    archives = {version: release(version) for version in (served, listed)}
    archive, local = tmp_path / "node-v22.11.0-linux-x64.tar.gz", tmp_path / "local"
    archive.write_bytes(archives[served])
    local.mkdir()
    checksum = f"sha256:{hashlib.sha256(archives[listed]).hexdigest()}"
    build = Download.model_construct(url=archive.as_uri(), checksum=checksum)
    (tmp_path / "node").write_bytes(bake_payload(RECIPE.model_copy(update={"node": build}), [])["node"])
    script = re.sub(r"(?m)^step (?!install_node).*$", "", (data.CLOUD_INIT / "template" / "bake.sh").read_text())
    (tmp_path / "bake.sh").write_text(script.replace("/usr/local", str(local)).replace("/var/tmp", str(tmp_path)))

    done = subprocess.run(["bash", tmp_path / "bake.sh"], capture_output=True, text=True, check=False)
    assert said in done.stdout + done.stderr
    assert (done.returncode == 0) == (served == "22.11.0")
    if not done.returncode:
        assert (local / "bin" / "npx").stat().st_uid == os.getuid()
        archive.unlink()  # An offline bake must succeed if Node.js is already installed.
        assert subprocess.run(["bash", tmp_path / "bake.sh"], capture_output=True, check=False).returncode == 0
