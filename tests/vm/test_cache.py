import os

from tests.support.paths import ROOT
from tests.vm import cache


def test_every_input_exists():
    assert [pattern for pattern in cache.INPUTS if not list(ROOT.glob(pattern))] == []


def test_new_inputs_get_a_new_directory_and_the_least_recently_used_goes(tmp_path):
    (script := tmp_path / "clone/cloud-init/template/bake.sh").parent.mkdir(parents=True)
    used = {}
    for moment, text in enumerate(["one", "two", "one", "three"]):
        script.write_text(text)
        used[text] = cache.directory(tmp_path / "cache", tmp_path / "clone")
        os.utime(used[text], (moment, moment))
    assert len(set(used.values())) == 3
    assert set((tmp_path / "cache").iterdir()) == {used["one"], used["three"]}
