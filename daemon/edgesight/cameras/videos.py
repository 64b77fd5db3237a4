"""Video files."""

from __future__ import annotations

from pathlib import Path

import av

from edgesight.cameras.capture import Captures, TurnOf
from edgesight.cameras.decoder import Decoder
from edgesight.cameras.ffmpeg import open_container, video_stream
from edgesight.errors import InputError

_NOT_VIDEO = ("tty", "bin", "xbin", "idf", "adf")  # FFmpeg would draw these text files as a film
_DURATION_SLACK = 1.0


def open_video(path: Path) -> av.container.InputContainer:
    try:
        container = open_container(f"file:{path}", {})
    except av.FFmpegError as error:
        problem = error.strerror if isinstance(error, OSError) else "not a picture or video, or cut short"
        raise InputError(problem) from None
    if container.format.name in _NOT_VIDEO:
        container.close()
        raise InputError("not a picture or video")
    return container


def video_captures(path: Path, turn_of: TurnOf | None = None, hardware: str = "none") -> Captures:
    """A file that is cut short gives the frames that it has, and then an error."""
    with open_video(path) as container:
        stream = video_stream(container)
        decoder = Decoder(stream, turn_of, hardware)
        cut_short = False
        ends: dict[int, int] = {}  # for each stream, in its own ticks
        try:
            for packet in container.demux():
                index = packet.stream.index
                if packet.pts is not None:
                    ends[index] = max(ends.get(index, 0), packet.pts + (packet.duration or 0))
                if index == stream.index:
                    cut_short = packet.is_corrupt if packet.size else cut_short
                    yield from decoder.captures(packet)
        except av.FFmpegError:
            cut_short = True
        if cut_short or _ends_early(container, ends):
            raise InputError("the video is damaged or cut short")


def _ends_early(container: av.container.InputContainer, ends: dict[int, int]) -> bool:
    """Matroska ends without complaint wherever it is cut, but its header tells how long it was."""
    reached = max(ends.get(each.index, 0) * float(each.time_base or 0) for each in container.streams)
    declared = (container.duration or 0) / av.time_base
    return container.format.name.startswith("matroska") and reached < declared - _DURATION_SLACK
