"""Video files."""

from __future__ import annotations

from pathlib import Path

import av

from edgesight.cameras.capture import Captures, TurnOf
from edgesight.cameras.decoder import Decoder
from edgesight.cameras.ffmpeg import open_container, video_stream
from edgesight.errors import InputError

_NOT_VIDEO = ("tty", "bin", "xbin", "idf", "adf")  # FFmpeg would draw these text files as a film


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
        try:
            for packet in container.demux(stream):
                cut_short = packet.is_corrupt if packet.size else cut_short
                yield from decoder.captures(packet)
        except av.FFmpegError:
            cut_short = True
        if cut_short:
            raise InputError("the video is damaged or cut short")
