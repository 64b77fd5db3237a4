"""HTTP cameras: an MJPEG stream, or a still picture that is fetched again and again."""

import time
from collections.abc import Generator
from contextlib import closing
from email.message import Message
from functools import partial

from edgesight.cameras.address import Address
from edgesight.cameras.capture import Capture, Captures, Pause, TurnOf
from edgesight.cameras.frame import Picture
from edgesight.cameras.http_client import HTTP_ERRORS, HttpClient, explain_error
from edgesight.cameras.multipart import BodyReader
from edgesight.cameras.stills import JPEG_START, JpegPicture, decode_still
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable

_SHORTEST_POLL = 1 / 30


def http_captures(address: Address, config: CameraConfig, turn_of: TurnOf | None, pause: Pause) -> Captures:
    interval = max(1 / config.fps if config.fps else 0, _SHORTEST_POLL)
    try:
        with closing(HttpClient(address, config)) as client:
            due = time.monotonic()
            while (yield from _fetch(client, address, config, turn_of)):
                due = max(due + interval, time.monotonic())
                if pause(due - time.monotonic()):
                    return
    except EOFError:
        return
    except HTTP_ERRORS as error:
        raise explain_error(error, address, config.timeout) from None


def _fetch(
    client: HttpClient, address: Address, config: CameraConfig, turn_of: TurnOf | None
) -> Generator[Capture, None, bool]:
    """The captures in one answer. Returns True if it was a still, which is to be fetched again."""
    with client.get() as response:
        headers = Message()
        headers["Content-Type"] = response.headers.get("Content-Type", "")
        content_type, boundary = headers.get_content_type(), headers.get_boundary("")
        body = BodyReader(response.raw.read1, config.timeout)
        if content_type.startswith("image/") or body.starts_with(JPEG_START):
            # Some cameras call a lone JPEG multipart, and some leave out the first part's headers.
            yield Capture(None, partial(_decode, body.read_to(boundary)))
            if body.has_ended:
                return True
        if content_type.startswith("multipart/"):
            while True:
                yield Capture(None, partial(_decode, body.next_part(boundary)))
        if content_type == "text/html":
            raise Unavailable(f"{address.host} sent a web page; use the URL of the stream or picture in it")
        # HLS, FLV and the like. Only these need FFmpeg loaded.
        from edgesight.cameras.streams import stream_captures

        if (client.digest_algorithm or "MD5").startswith("MD5"):
            response.close()  # FFmpeg asks for itself, since a playlist or an MP4 takes many requests
            yield from stream_captures(address, config, turn_of)
        else:  # a login that FFmpeg can't make
            yield from stream_captures(address, config, turn_of, body)
        return False


def _decode(content: bytes) -> Picture:
    return JpegPicture(content) if content.startswith(JPEG_START) else decode_still(content)
