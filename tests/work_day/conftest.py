"""One guest with every toolchain and the default allowlist, beside stand-in registries."""

import hashlib
import io
import os
import secrets
import subprocess
import tarfile
from pathlib import Path

import pytest

from agentvm.agents.providers import ANTHROPIC
from agentvm.project import pins
from tests.support.git_shell import sh
from tests.support.standins import github
from tests.support.standins.anthropic import Api
from tests.support.standins.internet import Head
from tests.support.standins.registries import Registries
from tests.support.standins.registries.registry import reply
from tests.vm import cache
from tests.vm.conftest import command  # noqa: F401
from tests.vm.site import Site
from tests.work_day import go, rust

RYUK = os.environ.get("AGENTVM_TEST_RYUK")  # A static build of https://github.com/testcontainers/moby-ryuk
TESTCONTAINERS = "testcontainers==4.15.0"
RYUK_TAG = "0.8.1"  # The tag that this release of the library asks for.


def add_real_wheels(pypi, wanted, directory):
    """Download packages and their dependencies for the guest's Python, and put them in the stand-in."""
    download = ["uv", "tool", "run", "pip", "download", "--python-version=3.13", "--only-binary=:all:", *wanted]
    subprocess.run(download, cwd=directory, check=True, capture_output=True)
    for wheel in directory.iterdir():
        place, content = f"files.pythonhosted.org/packages/{wheel.name}", wheel.read_bytes()
        link = f'<a href="https://{place}#sha256={hashlib.sha256(content).hexdigest()}">{wheel.name}</a>'
        pypi.pages[place] = reply(content)
        pypi.pages[f"pypi.org/simple/{wheel.name.partition('-')[0].replace('_', '-')}/"] = reply(
            f"<!DOCTYPE html>{link}".encode(), "text/html"
        )


def furnish_registries(site, scratch):
    registries = site.registries
    for name in ("left-pad", "npm-tool", "npm-tool-of-a-run", "claude"):
        registries.npm.add(name)
    for name in ("some-library", "pipx-tool", "uv-tool", "uv-tool-of-a-run"):
        registries.pypi.add(name)
    add_real_wheels(registries.pypi, [TESTCONTAINERS, "pip"], scratch)  # pipx upgrades its own pip.
    registries.go.add("example.com/numbers", files={"two.go": b"package numbers\n\nconst Two = 2\n"})
    registries.go.add("example.com/go-tool", files={"main.go": b'package main\n\nfunc main() { println("go-tool") }\n'})
    registries.crates.add("some-crate")
    registries.maven.add("com.example", "parent", packaging="pom")
    busybox = site.as_root("cat /usr/bin/busybox").stdout
    registries.docker.add("busybox", layer({"busybox": busybox, "www/index.html": b"served"}))
    if RYUK:
        files = layer({"ryuk": Path(RYUK).read_bytes()})
        registries.docker.add("testcontainers/ryuk", files, RYUK_TAG, {"Cmd": ["/ryuk"]})


def layer(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def furnish_api(site):
    site.api = Api(ANTHROPIC.host)

    def anthropic(request):
        status, headers, body = site.api.reply(request)
        yield Head(status, headers.get("Content-Type", "text/plain"))
        yield body

    site.standins.site(ANTHROPIC.host, serve=anthropic)


def furnish_forge(site, served):
    commit = "git -c user.name=A -c user.email=a@example.org commit -qm First"
    sh(served, f"git init -qb main work; cd work; echo private > README; git add .; {commit}")
    sh(served, "git clone -q --bare work me/app.git")
    site.standins.site("github.com", serve=github.git(site.token, served))
    site.standins.site("api.github.com", serve=github.api(site.token, "me/app"))


def trust_standins(site):
    """Have the stand-ins pass for the real hosts. This is all that a user would not have to do."""
    site.trust(site.standins.ca)
    # Go has the key of the real checksum database.
    assert not site.as_root(f"echo GOSUMDB={site.registries.go.sumdb} >> /etc/environment").returncode
    site.disconnect()


@pytest.fixture(scope="package")
def site(command, tmp_path_factory):  # noqa: F811
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(images := cache.directory(cache.HOME.with_name("agentvm-test-work-images"))))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        site = Site(command, tmp_path_factory.mktemp("project") / "work-day")
        site.set("template.toolchains", ["go", "rust", "java"])
        site.set("guests.agent.allow", ["default", "maven"])
        site.set("services.forge", {"kind": "github", "secret": "github", "repos": ["me/app"]})
        site.set("guests.agent.services", ["forge"])
        site.token = f"made-up-{secrets.token_hex(12)}"
        site.agentvm("secret", "set", "github", stdin=site.token)
        # The pins are kept with the images, so that a new release of a toolchain does not build another image.
        if (kept := images / "pins.json").exists():
            pins.write(site.files.project, pins.read(kept))
        else:
            rust.pin_installed_release(site.files.project)
        site.base_image()
        kept.write_bytes(pins.path_of(site.files.project).read_bytes())
        try:
            with site.internet() as site.standins:
                site.registries = Registries(site.standins)
                furnish_api(site)
                furnish_forge(site, tmp_path_factory.mktemp("forge"))
                site.agentvm("up", "--no-verify")
                trust_standins(site)
                furnish_registries(site, tmp_path_factory.mktemp("wheels"))
                go.warm_build_cache(site, tmp_path_factory.mktemp("go"))
                yield site
        finally:
            site.agentvm("down", "--force", status=None)
            site.deployment.host.close_network()
