import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from edgesight.errors import Unavailable
from edgesight.plumbing.downloads import Download, fetch, find
from tests.support.system import free_port

CONTENT = b"weights" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.delenv("EDGESIGHT_MIRROR", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def site(tmp_path, cache):
    (tmp_path / "m.bin").write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("checksum", [SHA256, hashlib.sha1(b"blob 7000\0" + CONTENT).hexdigest()])
def test_a_download_is_verified_and_kept(site, checksum):
    download = Download("m.bin", f"{site}/m.bin", checksum)
    assert find(download) is None
    assert fetch(download).read_bytes() == CONTENT
    assert find(download) == fetch(download)


@pytest.mark.parametrize(("path", "cause"), [("m.bin", "wrong checksum"), ("gone", "HTTP 404")])
def test_a_failed_download_leaves_nothing(site, cache, path, cause):
    with pytest.raises(Unavailable, match=cause):
        fetch(Download("m.bin", f"{site}/{path}", "0" * 64))
    assert not list(cache.rglob("*.*"))


def test_a_damaged_copy_is_fetched_again(site):
    download = Download("m.bin", f"{site}/m.bin", SHA256)
    fetch(download).write_bytes(CONTENT[:99])
    assert fetch(download).read_bytes() == CONTENT


def test_the_mirror_stands_in_for_the_network(tmp_path, cache, monkeypatch):
    download = Download("m.bin", f"http://127.0.0.1:{free_port()}/m.bin", SHA256)
    with pytest.raises(Unavailable, match="EDGESIGHT_MIRROR"):
        fetch(download)
    copy = tmp_path / "usb stick/models/m.bin"
    copy.parent.mkdir(parents=True)
    copy.write_bytes(CONTENT)
    monkeypatch.setenv("EDGESIGHT_MIRROR", str(tmp_path / "usb stick"))
    assert fetch(download) == copy
