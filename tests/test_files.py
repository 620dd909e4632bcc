import pytest

from agentvm import files


def test_a_write_replaces_the_file_whole(tmp_path):
    path = tmp_path / "new" / "file"
    files.write(path, "old")
    with path.open() as reader:
        files.write(path, b"new", 0o600)
        assert reader.read() == "old"
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_a_directory_appears_only_when_it_is_full(tmp_path):
    (tmp_path / "made.partial" / "stale").mkdir(parents=True)
    with files.new_directory(tmp_path / "made") as draft:
        (draft / "file").touch()
        assert not (tmp_path / "made").exists()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "made"]


def test_a_failure_leaves_no_directory(tmp_path):
    with pytest.raises(KeyboardInterrupt), files.new_directory(tmp_path / "made"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
