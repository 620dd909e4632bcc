import tarfile

import pytest

from agentvm import files
from agentvm.errors import FailedError
from agentvm.work.code.inventory import Inventory
from tests.support.git_shell import commit, sh


def names_in(archive):
    with tarfile.open(archive) as opened:
        return opened.getnames()


def test_the_archive_has_the_work_and_no_cache_and_nothing_that_git_would_obey(pushed):
    pushed.push(name="clean")
    pushed.there(
        f"{commit('own')}; mkdir -p ~/.cache node_modules; touch ~/notes ~/.cache/a; echo x > node_modules/a.log"
    )
    salvaged = pushed.salvage()
    names = names_in(salvaged.archive)
    assert salvaged.saved == ["~: the file notes", "~/work/app: 1 commit on main"]
    assert {"notes", "work/app/own", "work/app/.git.salvaged/HEAD", "agentvm-salvage/contents.txt"} <= set(names)
    assert [name for name in names if {".git", ".cache", "node_modules", "clean"} & set(name.split("/"))] == []
    assert salvaged.archive.stat().st_mode & 0o777 == 0o600

    sh(salvaged.archive.parent, f"mkdir out; tar xf {salvaged.archive} -C out")
    pushed.here("git fetch -q ../out/work/app/.git.salvaged '+refs/heads/*:refs/salvaged/*'")
    assert pushed.here("git show refs/salvaged/main:own") == "own"


def test_salvaged_work_counts_again_once_it_changes_or_the_archive_goes(pushed):
    pushed.there("echo one > ~/a; echo one > ~/b")
    archive = pushed.salvage().archive
    pushed.there("echo two > ~/a")
    assert pushed.unfetched() == ["~: the file a"]
    archive.unlink()
    assert pushed.unfetched() == ["~: the file a", "~: the file b"]


def test_a_file_that_changes_while_it_is_packed_is_not_taken_for_saved(pushed, monkeypatch):
    pack = Inventory.pack

    def pack_and_write(*arguments):
        pack(*arguments)
        pushed.there("echo more >> ~/growing")

    monkeypatch.setattr(Inventory, "pack", pack_and_write)
    pushed.there("echo one > ~/growing")
    assert pushed.salvage().left == pushed.unfetched() == ["~: the file growing"]


def test_with_nothing_to_bring_there_is_no_archive(pushed):
    assert pushed.salvage().archive is None


def member(name, **fields):
    made = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(made, field, value)
    return made


@pytest.mark.parametrize(
    "members",
    [
        [member("../outside")],
        [member("/etc/outside")],
        [member("work/app/.Git/config")],
        [member("link", type=tarfile.SYMTYPE, linkname="/etc"), member("./link/outside")],
        [member("hard", type=tarfile.LNKTYPE, linkname="/etc/passwd")],
        [member("device", type=tarfile.CHRTYPE)],
        [member("program", mode=0o4755)],
        [member("cut", size=100_000)],
    ],
    ids=lambda members: members[-1].name,
)
def test_an_archive_that_could_do_harm_or_is_cut_short_is_not_kept(pushed, monkeypatch, members):
    def pack(inventory, whole, archive, limit):
        archive.write(b"".join(each.tobuf() for each in members) + bytes(10240))

    monkeypatch.setattr(Inventory, "pack", pack)
    pushed.there("touch ~/notes")
    with pytest.raises(FailedError, match="archive was not kept"):
        pushed.salvage()
    assert list(pushed.home.parent.glob("*.tar*")) == []
    assert pushed.unfetched() == ["~: the file notes"]


def test_a_guest_cannot_fill_the_disk(pushed, monkeypatch):
    monkeypatch.setattr(files, "guest_write_limit", lambda _: 1 << 20)
    pushed.there("head -c 2M /dev/zero > ~/large")
    with pytest.raises(FailedError, match="sent over 1 MiB"):
        pushed.salvage()
    assert pushed.unfetched() == ["~: the file large"]
