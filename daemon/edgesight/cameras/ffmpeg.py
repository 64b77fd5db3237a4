"""Opens what FFmpeg reads: files, streams and devices."""

from __future__ import annotations

import logging

import av

from edgesight import limits
from edgesight.cameras.capture import check_frame_size
from edgesight.errors import InputError

# PyAV 10 passes FFmpeg's messages to `logging`. They repeat URLs, and come once for each damaged block.
logging.getLogger("libav").setLevel(logging.CRITICAL + 1)

LIVE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}  # start at once, not after 5 s of study


def open_container(
    location: str, options: dict[str, str], timeout: float | None = None, demuxer: str | None = None
) -> av.container.InputContainer:
    # Opening decodes a frame or two, so the limit must already hold here.
    options = options | {"max_pixels": str(limits.FRAME_PIXELS)}
    return av.open(location, "r", format=demuxer, options=options, timeout=timeout, metadata_errors="replace")


def video_stream(container: av.container.InputContainer) -> av.VideoStream:
    if not container.streams.video:
        raise InputError("it holds no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError("this FFmpeg has no decoder for its video")
    check_frame_size(stream.codec_context.width, stream.codec_context.height)
    return stream
