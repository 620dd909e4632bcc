import shutil

from tests.hosts.local.lab import Lab


def test_removing_the_cache_deletes_the_files_of_an_interrupted_build(tmp_path, monkeypatch):
    """Such files belong to subordinate user ids, so Python itself may not delete them."""

    def refuse(path):
        raise PermissionError(path)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # With any other stack in use, the cache stays.
    (tmp_path / "cache/agentvm/work/root").mkdir(parents=True)
    with Lab(tmp_path, {}) as lab, monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", refuse)
        lab.host.images.remove_unshared(lab.deployment.stack)
    assert list(tmp_path.glob("cache/agentvm/work*")) == []
