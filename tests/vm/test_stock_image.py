"""The bake as Proxmox has it: a publisher's image, onto which the builder installs from package servers."""

import functools
import hashlib
import http.server
import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from agentvm.guest.bake import recipe_for
from tests.standins import packages
from tests.standins.internet import LAN_SERVER, directory

pytestmark = pytest.mark.vm

CLAUDE = b"#!/bin/sh\necho '9.9.9 (Claude Code)'\n"
NODE = b"#!/bin/sh\necho v99.1.0\n"


@pytest.fixture(scope="module")
def stock_image(new_site, image_cache, tmp_path_factory):
    deployment, work = new_site.deployment, tmp_path_factory.mktemp("stock")
    recipe = recipe_for(deployment.files.project, deployment.stack.template, deployment.host)
    base = deployment.host.images.base(recipe)
    script = Path(__file__).with_name("cloud-image.sh")
    subprocess.run(["bash", script, base, "deb [trusted=yes] http://packages.example/ ./"], cwd=work, check=True)
    with (work / "cloud.qcow2").open("rb") as image:
        checksum = hashlib.file_digest(image, "sha256").hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=work)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"url": f"http://127.0.0.1:{server.server_port}/cloud.qcow2", "checksum": f"sha256:{checksum}"}
        server.shutdown()
    shutil.rmtree(work)


@pytest.fixture(scope="module")
def site(new_site, stock_image, tmp_path_factory):
    served = tmp_path_factory.mktemp("packages")
    packages.apt_repository(served, "stand-in-tool")
    pins = {}
    for name, file, content in (
        ("claude-9.9.9", "claude.tgz", {"package/claude": CLAUDE}),
        ("node-99", "node-v99.1.0-linux-x64.tar.gz", {f"node/bin/{tool}": NODE for tool in ("node", "npm", "npx")}),
    ):
        (served / file).write_bytes(release := packages.tarball(content))
        digest = hashlib.sha512(release).hexdigest()
        pins[name] = {"url": f"http://packages.example/{file}", "checksum": f"sha512:{digest}"}
    (new_site.root / "pins.json").write_text(json.dumps(pins))
    new_site.set("network.topology", "lan")
    new_site.set("template", {"image": stock_image, "packages": ["stand-in-tool"], "claude": "9.9.9", "node": 99})
    new_site.cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, new_site.internet() as new_site.standins:
        patch.setenv("XDG_CACHE_HOME", str(new_site.cache))
        new_site.standins.site("packages.example", serve=directory(served))
        yield new_site
    shutil.rmtree(new_site.cache)


def test_bake_installs_from_the_package_server_and_reaches_nothing_local(site):
    site.set("template.setup", f"echo set up > /etc/motto\n! curl --silent --max-time 5 http://{LAN_SERVER}/\n")
    site.agentvm("up", "--no-verify")
    assert site.dev("stand-in-tool; claude --version; cat /etc/motto") == "stand-in-tool\n9.9.9 (Claude Code)\nset up"
    assert site.dev("node; npm; npx").split() == ["v99.1.0"] * 3
    assert {"/./stand-in-tool.deb", "/claude.tgz"} <= {request.path for request in site.standins.requests}
    assert LAN_SERVER not in dict(site.standins.callers)


def test_partition_grows_to_the_declared_disk(site):
    assert site.dev("findmnt --noheadings --output SOURCE /") == "/dev/vda2"
    assert 30 <= int(site.dev("df -BG --output=size / | tail -1").rstrip("G")) <= 32


def test_new_template_replaces_no_guest(site):
    site.set("template.setup", "echo the cause of it all >&2; false")
    assert {name for operation, _, name in site.pending() if operation != "update"} == {"template"}


def test_failed_bake_shows_its_log_and_is_not_cached(site):
    images = sorted(site.cache.glob("agentvm/images/*"))
    result = site.agentvm("up", status=1)
    assert "the cause of it all" in result.stdout
    assert "Traceback" not in result.stdout
    assert sorted(site.cache.glob("agentvm/images/*")) == images
    assert [path.name for path in site.files.private("vms").iterdir()] == ["agent"]
    assert site.dev("cat /etc/motto") == "set up"


def test_prune_removes_only_what_nothing_uses(site):
    removed = json.loads(site.agentvm("prune", "--json").stdout)["removed"]
    assert [Path(path).parent.name for path in removed] == ["bases"]
    site.agentvm("down", "--force")
    site.agentvm("prune")
    assert list(site.cache.rglob("*.qcow2")) == []
