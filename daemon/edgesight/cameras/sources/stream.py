"""RTSP, and the other network streams that FFmpeg receives."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from itertools import starmap
from operator import attrgetter
from typing import Any

import av

from edgesight.cameras.certificates import ffmpeg_tls_options
from edgesight.cameras.decoder import (
    LIVE_OPTIONS,
    Readable,
    Received,
    VideoDecoder,
    open_container,
    video_stream,
)
from edgesight.cameras.frame import Captures
from edgesight.cameras.network import LoginRefused
from edgesight.cameras.receiver import receive
from edgesight.cameras.sources.opening import Opening
from edgesight.errors import Unavailable


def captures(opening: Opening, body: Readable | None = None) -> Captures:
    """Yield a stream's captures, from `body` if the camera has answered already."""
    address, config, stage = opening.address, opening.config, opening.stage
    try:
        with open_container(body, LIVE_OPTIONS) if body else _connect(opening) as container:
            stream, has_tags = video_stream(container), container.format.name != "rtsp"
            decoder = VideoDecoder(stream, opening.slot_of, config.hardware_decoder, has_tags=has_tags)
            video = _packets(container, stream.index, config.timeout, decoder.note_key)
            with receive(video, attrgetter("size"), lambda: stage.is_ending) as packets:
                yield from stage.captures(decoder, starmap(Received, packets))
    except (av.error.ExitError, av.error.TimeoutError, TimeoutError):
        raise Unavailable(f"{address.host} sent no video for {config.timeout:g} s") from None
    except av.FFmpegError as error:  # its full text repeats the URL
        raise Unavailable(f"{address.host}: {error.strerror}") from None


def _packets(
    container: av.container.InputContainer, index: int, timeout: float, note_key: Callable[[], None]
) -> Iterator[av.Packet[Any]]:
    """Yield the video's packets, and raise TimeoutError when they stop.

    FFmpeg's own timeout isn't enough: sound renews it, and when it first expires it gives a buffered packet.
    """
    deadline = time.monotonic() + timeout
    for packet in container.demux():
        if time.monotonic() >= deadline:
            raise TimeoutError
        if packet.size and packet.stream.index == index:
            if packet.is_keyframe:
                note_key()
            yield packet
            deadline = time.monotonic() + timeout


def _connect(opening: Opening) -> av.container.InputContainer:
    address, config = opening.address, opening.config
    try:
        options = LIVE_OPTIONS | ffmpeg_tls_options(address, config, opening.state_dir)
    except OSError as error:
        raise Unavailable(f"{address.host}: {error.strerror or 'no answer to the TLS handshake'}") from None
    if address.scheme.startswith("rtsp"):
        options |= {"rtsp_transport": config.transport, "allowed_media_types": "video"}
    deadline = time.monotonic() + config.timeout
    try:
        return open_container(address.url_with_login, options, config.timeout)
    except av.error.HTTPUnauthorizedError:
        raise LoginRefused(401) from None
    except av.error.HTTPForbiddenError:
        if address.has_login:
            raise LoginRefused(403) from None
        raise
    except av.error.ProtocolNotFoundError:
        raise Unavailable(
            f"the FFmpeg in this PyAV was built without {address.scheme}://; PyPI's has no SRT. "
            "Use the camera's RTSP, or restream it with a server such as MediaMTX"
        ) from None
    except av.error.InvalidDataError:  # also what RTSP makes of a server that never answers
        if time.monotonic() < deadline:
            raise
        raise TimeoutError from None
