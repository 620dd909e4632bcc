import os

import pytest

from agentvm import process
from agentvm.hosts.local import base_image
from agentvm.hosts.local.netns import unshare
from tests.hosts.local.lab import Lab


def test_removing_the_cache_deletes_the_files_of_an_interrupted_build(tmp_path, monkeypatch):
    if not os.getuid() or base_image.build_obstacle():
        pytest.skip("this user does not build with subordinate ids")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (work := tmp_path / "cache/agentvm/work").mkdir(parents=True)
    process.run([*unshare("--map-auto"), "sh", "-c", "mkdir -p root/etc && chown -R 1:1 root"], cwd=work)
    with Lab(tmp_path, {}) as lab:
        lab.host.images.remove_unshared(lab.deployment.stack)
    assert list(work.parent.glob("work*")) == []
