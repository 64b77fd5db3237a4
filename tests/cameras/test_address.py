from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.network import parse_address
from edgesight.cameras.sources import check_source
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError
from edgesight.plumbing.redaction import redact


def parsed(source):
    return parse_address(CameraConfig(source=source))


@given(st.text("Zq7@/?#%:.+ é", min_size=1).map("Kx{}Kx".format), st.booleans())
def test_a_password_in_the_url_is_found_and_hidden(password, escaped):
    written = quote(password, safe="") if escaped else password
    address = parsed(f"rtsp://admin:{written}@camera.example:554/live?channel=1")
    assert (address.url, address.username) == ("rtsp://camera.example:554/live?channel=1", "admin")
    assert password in [secret.reveal() for secret in address.passwords]
    assert "Kx" not in repr(address) + redact(f"failed with {written}")


@pytest.mark.parametrize(
    ("source", "url", "username"),
    [
        ("RTSP://camera.example", "rtsp://camera.example", ""),
        ("http://192.0.2.1:81/a?to=me@b.example", "http://192.0.2.1:81/a?to=me@b.example", ""),
        ("rtsp://admin:123/456@camera.example/a", "rtsp://camera.example/a", "admin"),
        ("rtsp://me@b.example:word@[::1]:554/a", "rtsp://[::1]:554/a", "me@b.example"),
        ("rtsp://admin:word@192.0.2.1/live@2", "rtsp://192.0.2.1/live@2", "admin"),
        (
            "http://admin:w@rd@camera.example:81/?to=me@b.example",
            "http://camera.example:81/?to=me@b.example",
            "admin",
        ),
        ("http://camera.example/front door.jpg", "http://camera.example/front%20door.jpg", ""),
    ],
)
def test_urls(source, url, username):
    assert (parsed(source).url, parsed(source).username) == (url, username)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("rstp://admin:hunter2@camera.example/", "rstp:// is not a kind of source"),
        ("rtsp:///stream", "no valid host"),
        ("rtsp://admin:hunter2/stream", "no valid host"),
        ("http://camera.example:99999/", "no valid host"),
        ("libcamera:front", "libcamera:0"),
    ],
)
def test_a_source_that_can_never_work_is_refused(source, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        check_source(CameraConfig(source=source))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("source", ["/dev/video99", "libcamera:3", "rtsp://127.0.0.1:1/absent"])
def test_a_camera_that_is_only_absent_passes(source):
    assert check_source(CameraConfig(source=source)) is None
