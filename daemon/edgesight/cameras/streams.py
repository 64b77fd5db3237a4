"""RTSP cameras, and other video that FFmpeg receives from the network."""

from __future__ import annotations

import time

import av

from edgesight.cameras.address import Address, LoginRefused
from edgesight.cameras.capture import Captures, TurnOf
from edgesight.cameras.certificates import ffmpeg_tls_options
from edgesight.cameras.decoder import Decoder
from edgesight.cameras.ffmpeg import LIVE_OPTIONS, Readable, open_container, video_stream
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable


class _Silent(Unavailable):
    def __init__(self, address: Address, config: CameraConfig) -> None:
        super().__init__(f"{address.host} sent no video for {config.timeout:g} s")


def stream_captures(
    address: Address, config: CameraConfig, turn_of: TurnOf | None, body: Readable | None = None
) -> Captures:
    """From `body` if the camera has answered already."""
    try:
        with open_container(body, LIVE_OPTIONS) if body else _connect(address, config) as container:
            stream = video_stream(container)
            decoder = Decoder(stream, turn_of, config.hardware_decoder)
            last_video = time.monotonic()
            # Every stream is read, since sound that goes on would keep FFmpeg's own deadline from passing.
            for packet in container.demux():
                if packet.size and packet.stream.index == stream.index:
                    yield from decoder.captures(packet)
                    last_video = time.monotonic()
                elif time.monotonic() - last_video > config.timeout:
                    raise _Silent(address, config)
    except (av.error.ExitError, av.error.TimeoutError):
        raise _Silent(address, config) from None
    except av.FFmpegError as error:  # its full text repeats the URL
        raise Unavailable(f"{address.host}: {error.strerror}") from None


def _connect(address: Address, config: CameraConfig) -> av.container.InputContainer:
    try:
        options = LIVE_OPTIONS | ffmpeg_tls_options(address, config)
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
        raise _Silent(address, config) from None
