"""RTSP cameras, and other video that FFmpeg receives from the network."""

from __future__ import annotations

import time

import av

from edgesight.cameras.address import Address, LoginRefused, parse_address
from edgesight.cameras.capture import Captures, TurnOf
from edgesight.cameras.decoder import Decoder
from edgesight.cameras.ffmpeg import LIVE_OPTIONS, open_container, video_stream
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable


class _Silent(Unavailable):
    def __init__(self, address: Address, config: CameraConfig) -> None:
        super().__init__(f"{address.host} sent no video for {config.timeout:g} s")


def stream_captures(config: CameraConfig, turn_of: TurnOf | None) -> Captures:
    address = parse_address(config)
    try:
        with _connect(address, config) as container:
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
    options = dict(LIVE_OPTIONS)
    if address.scheme.startswith("rtsp"):
        options |= {"rtsp_transport": config.transport, "allowed_media_types": "video"}
    for password in address.passwords:
        deadline = time.monotonic() + config.timeout
        try:
            return open_container(address.url_with(password), options, config.timeout)
        except av.error.HTTPUnauthorizedError:
            continue
        except av.error.InvalidDataError:  # also what RTSP makes of a server that never answers
            if time.monotonic() < deadline:
                raise
            raise _Silent(address, config) from None
    raise LoginRefused
