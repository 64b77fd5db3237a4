"""The sources that FFmpeg reads: video files, and RTSP and other network streams."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, starmap
from operator import attrgetter
from pathlib import Path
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
from edgesight.cameras.doze import Dozer
from edgesight.cameras.frame import Capture, Captures, SlotOf
from edgesight.cameras.network import Address, LoginRefused
from edgesight.cameras.receiver import receive
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable

_NOT_VIDEO = ("tty", "bin", "xbin", "idf", "adf")  # FFmpeg would draw these text files as a film
_DURATION_SLACK = 1.0


def open_video(path: Path) -> av.container.InputContainer:
    """Open a video file. Raises InputError, without the path."""
    try:
        container = open_container(f"file:{path}", {})
    except av.FFmpegError as error:
        problem = error.strerror if isinstance(error, OSError) else "not a picture or video, or cut short"
        raise InputError(problem) from None
    if container.format.name in _NOT_VIDEO:
        container.close()
        raise InputError("not a picture or video")
    return container


def video_duration(path: Path) -> float | None:
    """In seconds, as the file's header gives it."""
    with open_video(path) as container:
        return container.duration / av.time_base if container.duration else None


def video_packets(path: Path) -> Iterator[Received]:
    """A file's packets, undecoded. One that is cut short ends in InputError."""
    with open_video(path) as container:
        yield from _file_packets(container, video_stream(container).index)


def video_captures(
    path: Path, slot_of: SlotOf | None = None, hardware: str = "none", dozer: Dozer | None = None
) -> Captures:
    """A file that is cut short gives the frames that it has, and then an error."""
    with open_video(path) as container:
        stream = video_stream(container)
        yield from _decode(
            VideoDecoder(stream, slot_of, hardware), _file_packets(container, stream.index), dozer
        )


def _decode(decoder: VideoDecoder, packets: Iterable[Received], dozer: Dozer | None) -> Iterator[Capture]:
    if dozer and decoder.can_doze:
        return dozer.captures(decoder, packets)
    return chain.from_iterable(starmap(decoder.captures, packets))


def _file_packets(container: av.container.InputContainer, video: int) -> Iterator[Received]:
    cut_short = False
    ends: dict[int, int] = {}  # for each stream, in its own ticks
    try:
        for packet in container.demux():
            index = packet.stream.index
            if packet.pts is not None:
                ends[index] = max(ends.get(index, 0), packet.pts + (packet.duration or 0))
            if index == video:
                cut_short = packet.is_corrupt if packet.size else cut_short
                yield Received(packet, None)
    except av.FFmpegError:
        cut_short = True
    if cut_short or _ends_early(container, ends):
        raise InputError("the video is damaged or cut short")


def _ends_early(container: av.container.InputContainer, ends: dict[int, int]) -> bool:
    """Matroska ends without complaint wherever it is cut, but its header tells how long it was."""
    reached = max(ends.get(each.index, 0) * float(each.time_base or 0) for each in container.streams)
    declared = (container.duration or 0) / av.time_base
    return container.format.name.startswith("matroska") and reached < declared - _DURATION_SLACK


class _Silent(Unavailable):
    def __init__(self, address: Address, config: CameraConfig) -> None:
        super().__init__(f"{address.host} sent no video for {config.timeout:g} s")


def stream_captures(
    address: Address,
    config: CameraConfig,
    slot_of: SlotOf | None,
    dozer: Dozer | None = None,
    body: Readable | None = None,
    state_dir: Path | None = None,
) -> Captures:
    """From `body` if the camera has answered already. Certificates are remembered under `state_dir`."""
    try:
        with (
            open_container(body, LIVE_OPTIONS) if body else _connect(address, config, state_dir) as container
        ):
            stream = video_stream(container)
            decoder = VideoDecoder(stream, slot_of, config.hardware_decoder)
            video = _packets(container, stream.index, config.timeout, decoder.note_key)
            with receive(video, attrgetter("size"), lambda: bool(dozer and dozer.is_ending)) as packets:
                yield from _decode(decoder, starmap(Received, packets), dozer)
    except (av.error.ExitError, av.error.TimeoutError, TimeoutError):
        raise _Silent(address, config) from None
    except av.FFmpegError as error:  # its full text repeats the URL
        raise Unavailable(f"{address.host}: {error.strerror}") from None


def _packets(
    container: av.container.InputContainer, index: int, timeout: float, note_key: Callable[[], None]
) -> Iterator[av.Packet[Any]]:
    """FFmpeg's own timeout isn't enough: sound renews it, and at the first it gives what its parser held."""
    deadline = time.monotonic() + timeout
    for packet in container.demux():
        if time.monotonic() >= deadline:
            raise TimeoutError
        if packet.size and packet.stream.index == index:
            if packet.is_keyframe:
                note_key()
            yield packet
            deadline = time.monotonic() + timeout


def _connect(address: Address, config: CameraConfig, state_dir: Path | None) -> av.container.InputContainer:
    try:
        options = LIVE_OPTIONS | ffmpeg_tls_options(address, config, state_dir)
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
