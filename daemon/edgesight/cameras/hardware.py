"""Hardware video decoders, which are opt-in."""

from __future__ import annotations

import av

from edgesight.errors import Unavailable


def open_hardware_decoder(kind: str, stream: av.VideoStream) -> av.VideoCodecContext:
    """A `v4l2m2m` or `vaapi` decoder for the stream."""
    software = stream.codec_context
    options = dict(software.options)
    if tick := stream.time_base:  # V4L2 carries microseconds, and without this unit every timestamp is lost
        options["pkt_timebase"] = f"{tick.numerator}/{tick.denominator}"
    try:
        decoder = _create(kind, software.name)
        decoder.extradata = software.extradata
        decoder.width, decoder.height = software.width, software.height
        decoder.options = options
        decoder.thread_count = 1
        decoder.open()
    except ImportError:
        raise Unavailable("it needs PyAV 14.1 or later") from None
    except av.codec.codec.UnknownCodecError:
        raise Unavailable(f"this FFmpeg has none for {software.name}") from None
    except (av.FFmpegError, ValueError, RuntimeError) as error:
        raise Unavailable(str(error)) from None
    return decoder


def _create(kind: str, codec: str) -> av.VideoCodecContext:
    if kind == "v4l2m2m":
        decoder = av.CodecContext.create(f"{codec}_v4l2m2m", "r")
    else:
        from av.codec.hwaccel import HWAccel

        decoder = av.CodecContext.create(codec, "r", HWAccel(kind, allow_software_fallback=False))
        if not getattr(decoder, "is_hwaccel", False):
            raise Unavailable(f"this FFmpeg has none for {codec}")
    assert isinstance(decoder, av.video.codeccontext.VideoCodecContext)
    return decoder
