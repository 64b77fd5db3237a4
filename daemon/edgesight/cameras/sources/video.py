"""Video files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import av

from edgesight.cameras.decoder import Received, VideoDecoder, open_container, video_stream
from edgesight.cameras.frame import BrokenFrame, Captures, Picture, SlotOf
from edgesight.cameras.sources.opening import PLAIN_STAGE, Opening, PacketStage
from edgesight.cameras.timing import FileTimeline, Sampler
from edgesight.errors import InputError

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
    """The length in seconds, if the file's header gives it."""
    with open_video(path) as container:
        return container.duration / av.time_base if container.duration else None


def video_packets(path: Path) -> Iterator[Received]:
    """A file's packets, undecoded. One that is cut short ends in InputError."""
    with open_video(path) as container:
        yield from _file_packets(container, video_stream(container).index)


def captures(opening: Opening) -> Captures:
    """Yield a video file's captures. Raises InputError with its path."""
    path = Path(opening.config.source)
    try:
        yield from video_captures(path, opening.slot_of, opening.config.hardware_decoder, opening.stage)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def video_captures(
    path: Path, slot_of: SlotOf | None = None, hardware: str = "none", stage: PacketStage = PLAIN_STAGE
) -> Captures:
    """Yield a file's captures. One that is cut short gives those that it has, and then an InputError."""
    with open_video(path) as container:
        stream = video_stream(container)
        yield from stage.captures(
            VideoDecoder(stream, slot_of, hardware), _file_packets(container, stream.index)
        )


def video_pictures(
    path: Path, fps: float = 0, hardware: str = "none"
) -> Iterator[tuple[float, Picture | None]]:
    """Yield each frame's seconds into the file, and its picture unless it is damaged or `fps` drops it."""
    timeline, sampler = FileTimeline(), Sampler(fps)

    def slot_of(timestamp: float) -> int:
        return sampler.slot_of(timeline.estimate(timestamp))

    for capture in video_captures(path, slot_of if fps else None, hardware):
        position, picture = timeline.advance(capture.timestamp), None
        if capture.load and sampler.is_due(position):
            with suppress(BrokenFrame):
                picture = capture.load()
                sampler.keep(position)
        yield position, picture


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
