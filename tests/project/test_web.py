import hashlib

import pytest

from agentvm.errors import FailedError, UnreachableError
from agentvm.project import web
from agentvm.spec import Download
from tests.support.publisher import serving


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        yield server


def download(site, algorithm="sha256"):
    return Download(url=f"{site.url}/a.img", checksum=f"{algorithm}:{hashlib.new(algorithm, b'image').hexdigest()}")


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_a_file_with_its_checksum_is_kept(site, tmp_path, algorithm):
    site.pages["/a.img"] = "image"
    web.save(download(site, algorithm), tmp_path / "a")
    assert (tmp_path / "a").read_text() == "image"


@pytest.mark.parametrize(
    ("page", "withheld", "error", "message"),
    [
        ("other", 0, FailedError, "does not have the checksum"),
        ("ima", 2, UnreachableError, "could not be fetched"),
        (404, 0, UnreachableError, "if it is in pins.json, delete its entry"),
        (503, 0, UnreachableError, "answered 503\nfix: try later"),
    ],
)
def test_a_failed_download_leaves_no_file(site, tmp_path, page, withheld, error, message):
    site.pages["/a.img"], site.withheld = page, withheld
    with pytest.raises(error, match=message):
        web.save(download(site), tmp_path / "a")
    assert not list(tmp_path.iterdir())
