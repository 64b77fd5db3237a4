"""Opens what FFmpeg reads: files, streams and devices."""

from __future__ import annotations

import logging
import warnings
from typing import Any, Protocol

import av

from edgesight import limits
from edgesight.cameras.capture import check_frame_size
from edgesight.errors import InputError

# PyAV 10 passes FFmpeg's messages to `logging`. They repeat URLs, and come once for each damaged block.
logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
# Options are given before the format is known, so some go unused. PyAV 19 prints those.
warnings.filterwarnings("ignore", ".* did not use these options")

LIVE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}  # start at once, not after 5 s of study

DECODER_OPTIONS = {"max_pixels": str(limits.FRAME_PIXELS)}

_PYAV_MAJOR = int(av.__version__.split(".")[0])
# Opening decodes a frame or two, so the limit should already hold there. But given any such option, older
# PyAV crashes on formats whose streams are found only by reading on (FLV, MPEG-PS).
_PROBE_OPTIONS = DECODER_OPTIONS if _PYAV_MAJOR >= 18 else {}
# Older PyAV raises on a title that isn't UTF-8. PyAV 19 doesn't, and has no such argument.
_METADATA_ARGUMENTS: dict[str, Any] = {"metadata_errors": "replace"} if _PYAV_MAJOR < 19 else {}


class Readable(Protocol):
    """As much of a file as FFmpeg needs."""

    def read(self, size: int, /) -> bytes: ...


def open_container(
    location: str | Readable,
    options: dict[str, str],
    timeout: float | None = None,
    demuxer: str | None = None,
) -> av.container.InputContainer:
    container: av.container.InputContainer = av.open(
        location,
        "r",
        format=demuxer,
        container_options=options,
        options=_PROBE_OPTIONS,
        timeout=timeout,
        **_METADATA_ARGUMENTS,
    )
    return container


def video_stream(container: av.container.InputContainer) -> av.VideoStream:
    if not container.streams.video:
        raise InputError("it holds no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError("this FFmpeg has no decoder for its video")
    check_frame_size(stream.codec_context.width, stream.codec_context.height)
    return stream
