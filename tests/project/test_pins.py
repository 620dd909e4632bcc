"""Pinning images and Claude Code. Every digest here is made up."""

import base64
import json
from dataclasses import replace

import pytest

from agentvm.agents import DEFAULT
from agentvm.errors import UnreachableError
from agentvm.project import Project, agent_releases, pins
from agentvm.spec import Download
from tests.support.publisher import serving
from tests.support.stacks import refusal


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        for name, publisher in pins.PUBLISHERS.items():
            monkeypatch.setitem(pins.PUBLISHERS, name, replace(publisher, index=f"{server.url}/"))
        monkeypatch.setattr(agent_releases, "REGISTRY", server.url)
        yield server


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def index(*names):
    return "".join(f'<a href="{name}/">{name}/</a>\n' for name in names)


def debian_sums(build, digit):
    return (
        f"{'0' * 128}  debian-13-generic-amd64-{build}.json\n"
        f"{'0' * 128}  debian-13-genericcloud-amd64-{build}.qcow2\n"
        f"{digit * 128}  debian-13-generic-amd64-{build}.qcow2\n"
    )


@pytest.fixture
def debian(site):
    site.pages["/"] = index("20250101-999", "20250101-1000", "daily", "latest")
    site.pages["/20250101-999/SHA512SUMS"] = debian_sums("20250101-999", "1")
    site.pages["/20250101-1000/SHA512SUMS"] = debian_sums("20250101-1000", "2")
    return site


def test_debians_newest_build_is_pinned_once(debian, project):
    url = f"{debian.url}/20250101-1000/debian-13-generic-amd64-20250101-1000.qcow2"
    expected = Download(url=url, checksum="sha512:" + "2" * 128)
    assert pins.image(project, "debian-13") == expected
    debian.pages.clear()
    assert pins.image(project, "debian-13") == expected


@pytest.mark.parametrize("sums", [404, "", debian_sums("20250101-1000", "2").replace("2" * 128, "22")], ids="abc")
def test_an_incomplete_build_is_skipped(debian, project, sums):
    debian.pages["/20250101-1000/SHA512SUMS"] = sums
    assert pins.image(project, "debian-13").checksum == "sha512:" + "1" * 128


def test_ubuntus_respin_is_newer_than_its_release(site, project):
    name = "ubuntu-24.04-server-cloudimg-amd64.img"
    site.pages["/"] = index("release-20250101.1", "release-20250101", "release")
    site.pages["/release-20250101.1/SHA256SUMS"] = f"{'0' * 64} *{name}.manifest\n{'3' * 64} *{name}\n"
    expected = Download(url=f"{site.url}/release-20250101.1/{name}", checksum="sha256:" + "3" * 64)
    assert pins.image(project, "ubuntu-24.04") == expected


def test_an_index_that_has_changed_pins_nothing(site, project):
    site.pages["/"] = "<h1>Sign in to this network</h1>"
    with pytest.raises(UnreachableError, match="a `url` and a `checksum`"):
        pins.image(project, "debian-13")
    assert not list(project.root.iterdir())


def test_the_users_own_image_needs_no_pin(project):
    own = Download(url="https://example.org/a.img", checksum="sha256:" + "0" * 64)
    assert pins.image(project, own) == own
    assert not list(project.root.iterdir())


def test_claude_is_pinned_beside_the_image(debian, project):
    integrity = "sha512-" + base64.b64encode(b"\x44" * 64).decode()
    debian.pages[f"/{DEFAULT.package.name}/1.2.3"] = json.dumps(
        {"dist": {"tarball": f"{debian.url}/c.tgz", "integrity": integrity}}
    )
    pins.image(project, "debian-13")
    assert agent_releases.pinned(project, DEFAULT, "1.2.3") == Download(
        url=f"{debian.url}/c.tgz", checksum="sha512:" + "44" * 64
    )
    assert list(json.loads((project.root / "pins.json").read_text())) == ["version", "claude-1.2.3", "debian-13"]


def test_an_unpublished_version_is_refused(site, project):
    assert refusal(agent_releases.pinned, project, DEFAULT, "9.9.9").startswith(
        "template.claude: 9.9.9 is not a release"
    )


@pytest.mark.parametrize("page", ["<html>", "[]", '{"dist": {"integrity": null}}', '{"dist": {"integrity": "a-b"}}'])
def test_a_reply_that_is_not_a_release_is_refused(site, project, page):
    site.pages[f"/{DEFAULT.package.name}/1.2.3"] = page
    with pytest.raises(UnreachableError, match="does not describe a release"):
        agent_releases.pinned(project, DEFAULT, "1.2.3")


def test_pins_may_have_a_bom_but_damaged_ones_are_not_overwritten(debian, project):
    path = project.root / "pins.json"
    pinned = pins.image(project, "debian-13")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    assert pins.image(project, "debian-13") == pinned
    path.write_text("<<<<<<< HEAD\n")
    assert "pins.json is damaged" in refusal(pins.image, project, "debian-13")
    assert path.read_text() == "<<<<<<< HEAD\n"
