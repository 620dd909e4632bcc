"""The page's reading of diffs that real git made."""

import pytest

from agentvm.work.page import diff

ROOM = 100_000


def test_lines_are_numbered_on_both_sides(store):
    run = store.add("a", before={"f": "one\ntwo\nthree\n"}, after={"f": "one\n2\n2.5\nthree"})
    (file,) = diff.load(run, ROOM).files
    assert [(line.old, line.new, line.text) for line in file.lines[1:]] == [
        (1, 1, " one"),
        (2, None, "-two"),
        (3, None, "-three"),
        (None, 2, "+2"),
        (None, 3, "+2.5"),
        (None, 4, "+three"),
        (None, None, "\\ No newline at end of file"),
    ]
    assert (file.added, file.removed) == (3, 2)


@pytest.mark.parametrize("name", ["a b/c b/d", 'say "x"', "line\nbreak", "naïve", "\udcff", "\u202egnp.exe", "b/b"])
def test_a_file_keeps_its_name_and_its_flag(store, name):
    run = store.add("a", after={f"{name}/Makefile": "all:\n"})
    (file,) = diff.load(run, ROOM).files
    assert file.path == run.work[0].files[0].path
    assert file.flag == "build scripts"


def test_content_cannot_pass_for_another_file(store):
    forged = "diff --git a/x b/x\n++ b/x\n@@ -1 +1 @@\n\rdiff --git a/y b/y\n\u2028diff --git a/z b/z\n"
    (file,) = diff.load(store.add("a", after={"f": forged}), ROOM).files
    assert file.path == "f"
    assert [line.kind for line in file.lines] == ["hunk", *["added"] * 5]


def test_changes_without_lines_are_described(store):
    before, after = {"old": "same\n" * 9, "gone": ""}, {"old": None, "new": "same\n" * 9, "gone": None, "bin": b"\0"}
    found = diff.load(store.add("a", before=before, after=after), ROOM)
    assert {file.path: file.remark for file in found.files} == {
        "bin": "new file, binary",
        "gone": "deleted file",
        "new": "rename from old",
    }
    assert not found.is_cut


def test_a_huge_file_is_cut_and_leaves_room_for_the_others(store):
    found = diff.load(store.add("a", after={"a.py": "a\n", "uv.lock": "pin\n" * 50_000, "z.py": "z\n"}), ROOM)
    assert [(file.path, file.is_cut) for file in found.files] == [("uv.lock", True), ("a.py", False), ("z.py", False)]
    assert found.is_cut
    assert found.added == 50_002


def test_a_long_line_counts_as_a_cut(store):
    assert diff.load(store.add("a", after={"f": " " * 5000 + "hidden()\n"}), ROOM).is_cut


def test_a_file_whose_end_was_never_read_counts_as_cut(store, monkeypatch):
    monkeypatch.setattr(diff, "_MAX_PATCH_BYTES", 500)
    found = diff.load(store.add("a", after={"a": "line\n" * 500, "b": "b\n"}), ROOM)
    assert [(file.path, file.is_cut) for file in found.files] == [("a", True)]
    assert not found.is_counted


def test_files_beyond_the_most_count_as_a_cut(store, monkeypatch):
    monkeypatch.setattr(diff, "_MAX_FILES", 2)
    found = diff.load(store.add("a", after=dict.fromkeys("abcd", "line\n")), ROOM)
    assert [(file.path, file.added) for file in found.files] == [("a", 1), ("b", 1)]
    assert found.is_cut


def test_a_resumed_run_shows_only_what_is_new(store):
    run = store.add("a", after={"f": "f\n"})
    run.since = run.result
    assert diff.load(run, ROOM).files == []
