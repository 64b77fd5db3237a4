"""A board's V4L2 memory-to-memory video decoder, such as the H.264 one of a Raspberry Pi 3, 4 or Zero 2."""

from __future__ import annotations

import av

from edgesight.errors import Unavailable


def open_hardware_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    """The board's decoder for the stream. Raises Unavailable if it has none."""
    software = stream.codec_context
    options = dict(software.options)
    if tick := stream.time_base:  # V4L2 carries microseconds, and without this unit every timestamp is lost
        options["pkt_timebase"] = f"{tick.numerator}/{tick.denominator}"
    try:
        decoder = _create(software.name)
        decoder.extradata = software.extradata
        decoder.width, decoder.height = software.width, software.height
        decoder.options = options
        decoder.thread_count = 1
        decoder.open()
    except av.codec.codec.UnknownCodecError:
        raise Unavailable(f"this FFmpeg has none for {software.name}") from None
    except (av.FFmpegError, ValueError, RuntimeError) as error:
        raise Unavailable(str(error)) from None
    return decoder


def _create(codec: str) -> av.VideoCodecContext:
    decoder = av.CodecContext.create(f"{codec}_v4l2m2m", "r")
    assert isinstance(decoder, av.video.codeccontext.VideoCodecContext)
    return decoder
