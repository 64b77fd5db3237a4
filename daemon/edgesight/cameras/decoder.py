"""Video through FFmpeg: opening a container, decoding as few frames as `fps` allows, and wrapping them."""

from __future__ import annotations

import heapq
import logging
import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, Protocol

import av
import numpy as np

from edgesight import limits
from edgesight.cameras.frame import (
    BT601,
    BT709,
    BT2020,
    Arrival,
    BrokenFrame,
    Capture,
    Colours,
    Picture,
    RgbPicture,
    SlotOf,
    YuvPicture,
    check_frame_size,
    matrix_to_rgb,
    turned,
)
from edgesight.errors import InputError, Unavailable
from edgesight.tensors import Array

log = logging.getLogger(__name__)


LIVE_OPTIONS = {"analyzeduration": "100000", "fpsprobesize": "0"}  # start at once, not after 5 s of probing

DECODER_OPTIONS = {"max_pixels": str(limits.FRAME_PIXELS)}

_PYAV_MAJOR = int(av.__version__.split(".")[0])
# Opening decodes a frame or two, so the limit should already hold there. But given any such option, older
# PyAV crashes on formats whose streams are found only by reading on (FLV, MPEG-PS).
_PROBE_OPTIONS = DECODER_OPTIONS if _PYAV_MAJOR >= 18 else {}
# Older PyAV raises on a title that isn't UTF-8. PyAV 19 doesn't, and has no such argument.
_METADATA_ARGUMENTS: dict[str, Any] = {"metadata_errors": "replace"} if _PYAV_MAJOR < 19 else {}


_REORDER_DEPTH = 16  # the most frames that H.264 may send out of order
_MAX_SKIPPABLE = 1000  # only a stream whose clock jumps back leaves any behind
_MAX_UNANSWERED_PACKETS = 64  # packets that a hardware decoder may swallow without giving a frame


_PLANAR = {f"yuv{j}{sampling}p" for j in ("", "j") for sampling in (410, 411, 420, 422, 440, 444)}


_SHARES = {1: BT709, 9: BT2020, 10: BT2020}  # by FFmpeg's AVColorSpace; like FFmpeg, we take others as BT.601
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_TEST_YUV = (60, 140, 170)  # comes out clearly different under each range and matrix

# PyAV 10 passes FFmpeg's messages to `logging`. They repeat URLs, and come once for each damaged block.
logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
# Options are given before the format is known, so some go unused. PyAV 19 prints those.
warnings.filterwarnings("ignore", ".* did not use these options")


class Readable(Protocol):
    """As much of a file as FFmpeg needs."""

    def read(self, size: int, /) -> bytes: ...


def open_container(
    location: str | Readable,
    options: dict[str, str],
    timeout: float | None = None,
    demuxer: str | None = None,
) -> av.container.InputContainer:
    """Open a file, URL or stream for reading. Raises FFmpeg's errors."""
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
    """The first video stream. Raises InputError if there is none, or its frames are too large."""
    if not container.streams.video:
        raise InputError("it holds no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError("this FFmpeg has no decoder for its video")
    check_frame_size(stream.codec_context.width, stream.codec_context.height)
    return stream


class VideoDecoder:
    """Turns one stream's packets into captures. It skips frames that `fps` will drop, and marks damage."""

    def __init__(self, stream: av.VideoStream, slot_of: SlotOf | None = None, hardware: str = "none") -> None:
        self._codec = self._software = stream.codec_context
        self._software.thread_count = 1  # more threads cost a frame of delay and of memory each
        self._software.options = dict(DECODER_OPTIONS)
        self._tick = float(stream.time_base or 0)
        self._interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        # AVI stores no presentation times, and FFmpeg's guesses are wrong where frames are reordered.
        self._timed = not (stream.container.format.name == "avi" and self._software.has_b_frames)
        self._timestamp = -self._interval
        self._slot_of = slot_of if self._timed and self._software.name == "h264" else None
        self._decoded: deque[float] = deque(maxlen=_REORDER_DEPTH)
        self._skippable: list[float] = []  # a heap of the timestamps that the codec was free to skip
        self._whole_from: float | None = None  # the pts from which frames can be trusted
        self._colours = ColourReader()
        self._unanswered = 0
        self._is_skipping = False
        if hardware != "none" and self._software.name != "mjpeg":
            try:
                self._codec = open_hardware_decoder(hardware, stream)
            except Unavailable as error:
                log.warning("the %s decoder can't be used (%s); decoding in software", hardware, error)

    def captures(self, packet: av.Packet[Any]) -> Iterator[Capture]:
        """What `packet` completes, in order of display. An empty packet ends the stream."""
        if self._software.name == "mjpeg":
            if packet.size:
                yield Capture(self._stamp(packet.pts), partial(_load_jpeg, packet))
            return
        if packet.is_corrupt:
            self._whole_from = None
        elif packet.is_keyframe and self._whole_from is None:
            self._whole_from = -math.inf if packet.pts is None else packet.pts
        if packet.size and self._whole_from is None:
            yield Capture(self._stamp(packet.pts), _load_broken)
            return
        for frame in self._decode(packet):
            if frame is None:
                yield Capture(self._stamp(packet.pts), _load_broken)
            else:
                yield from self._skipped_before(frame)
                load = partial(self._load, frame) if self._is_whole(frame) else _load_broken
                yield Capture(self._stamp(frame.pts), load)

    def live_captures(self, packet: av.Packet[Any], arrival: Arrival) -> Iterator[Capture]:
        """The same, but a late packet is skipped, and so are those up to the next key frame."""
        self._is_skipping = arrival.is_late or (self._is_skipping and not packet.is_keyframe)
        if self._is_skipping:
            self._whole_from = None
            captures: Iterable[Capture] = [Capture(self._stamp(packet.pts), None)]
        else:
            captures = self.captures(packet)
        # Raw video has no timestamps, and the rate that it declares need not be the one that it has.
        is_timed = self._timed and packet.pts is not None
        for timestamp, load, *_ in captures:
            yield Capture(timestamp if is_timed else None, load, Arrival(arrival.at, self._is_skipping))

    def _decode(self, packet: av.Packet[Any]) -> list[av.VideoFrame] | list[None]:
        """The frames that came out, or a None for the one that was lost."""
        if self._slot_of and packet.pts is not None:
            unwanted = self._is_unwanted(packet.pts * self._tick, self._slot_of)
            self._codec.skip_frame = "NONREF" if unwanted else "DEFAULT"
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            check_frame_size(self._codec.width, self._codec.height)
            self._give_up_hardware(str(error.strerror))
            self._whole_from = None
            return [None] if packet.size else []
        self._unanswered = 0 if frames else self._unanswered + 1
        if self._unanswered > _MAX_UNANSWERED_PACKETS:
            self._give_up_hardware("it gives no frames")
        return frames

    def _give_up_hardware(self, reason: str) -> None:
        if self._codec is not self._software:
            log.warning("the hardware decoder failed (%s); decoding in software", reason)
            self._codec, self._whole_from = self._software, None

    def _is_unwanted(self, timestamp: float, slot_of: SlotOf) -> bool:
        """Whether this frame's slot is past, or will go to an earlier frame that is being decoded."""
        slot = slot_of(timestamp)
        if slot < 0 or any(other < timestamp and slot_of(other) == slot for other in self._decoded):
            if len(self._skippable) < _MAX_SKIPPABLE:
                heapq.heappush(self._skippable, timestamp)
            return True
        self._decoded.append(timestamp)
        return False

    def _skipped_before(self, frame: av.VideoFrame) -> Iterator[Capture]:
        """Frames that the codec skipped still count."""
        shown = -math.inf if frame.pts is None else frame.pts * self._tick
        while self._skippable and self._skippable[0] <= shown:
            if (timestamp := heapq.heappop(self._skippable)) < shown:
                yield Capture(timestamp, None)

    def _is_whole(self, frame: av.VideoFrame) -> bool:
        """Damage spreads to every frame that follows, up to the next key frame."""
        if self._whole_from is None or (frame.pts is not None and frame.pts < self._whole_from):
            return False
        self._whole_from = None if frame.is_corrupt else -math.inf
        return not frame.is_corrupt

    def _stamp(self, pts: int | None) -> float:
        timed = self._timed and pts is not None
        self._timestamp = (pts or 0) * self._tick if timed else self._timestamp + self._interval
        return self._timestamp

    def _load(self, frame: av.VideoFrame) -> Picture:
        return picture_of(frame, self._colours.read(frame))


def _load_jpeg(packet: av.Packet[Any]) -> Picture:
    from edgesight.cameras.stills import JpegPicture

    return _load_broken() if packet.is_corrupt else JpegPicture(bytes(packet))


def _load_broken() -> Picture:
    raise BrokenFrame("the video is damaged, or has had no key frame")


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


def picture_of(frame: av.VideoFrame, colours: Colours) -> Picture:
    """A decoded frame as an upright picture, with no copy where its format allows."""
    anticlockwise = getattr(frame, "rotation", 0)  # phones record sideways; PyAV 10 doesn't tell
    return turned(_as_stored(frame, colours), round(-anticlockwise / 90) % 4 * 90)


def _as_stored(frame: av.VideoFrame, colours: Colours) -> Picture:
    layout = frame.format.name
    if layout in _PLANAR:
        return YuvPicture(_plane(frame, 0), [_plane(frame, 1), _plane(frame, 2)], colours)
    if layout == "nv12":
        return YuvPicture(_plane(frame, 0), [_plane(frame, 1, channels=2)], colours)
    if layout == "yuyv422":
        pairs = _plane(frame, 0, channels=2)
        chroma = [pairs[:, 0::2, 1].copy(), pairs[:, 1::2, 1].copy()]
        return YuvPicture(pairs[..., 0].copy(), chroma, colours)
    if layout.startswith(("yuv", "p010")):  # more than eight bits, or with alpha
        return _as_stored(frame.reformat(format="yuv420p"), colours)
    return RgbPicture(frame.to_ndarray(format="rgb24"))


def _plane(frame: av.VideoFrame, index: int, channels: int = 1) -> Array:
    plane = frame.planes[index]
    content: Array = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    rows = content.reshape(plane.height, plane.line_size)
    pixels = rows[:, : plane.width * channels]
    return pixels if channels == 1 else pixels.reshape(plane.height, plane.width, channels)


class ColourReader:
    """For one stream. Where colours must be measured, that is done once for each layout and size."""

    def __init__(self) -> None:
        self._measured: dict[tuple[str, int, int], Colours] = {}

    def read(self, frame: av.VideoFrame) -> Colours:
        if hasattr(frame, "colorspace"):
            return _tagged_colours(frame)
        shape = frame.format.name, frame.width, frame.height
        if shape not in self._measured:
            self._measured = {shape: measure_colours(frame)}
        return self._measured[shape]


def _tagged_colours(frame: av.VideoFrame) -> Colours:
    full_range = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    return Colours(_SHARES.get(frame.colorspace, BT601), full_range)


def measure_colours(frame: av.VideoFrame) -> Colours:
    """PyAV 10 hides a frame's tags, but FFmpeg's filters obey them: paint a known colour, and look."""
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
    )
    paint = "y={}*pow(2,{bits}-8):u={}*pow(2,{bits}-8):v={}*pow(2,{bits}-8)"
    steps = [
        graph.add("crop", "min(iw,4):min(ih,4)"),
        graph.add("lutyuv", paint.format(*_TEST_YUV, bits=frame.format.components[0].bits)),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ]
    for before, after in zip([source, *steps], steps, strict=False):
        before.link_to(after)
    graph.configure()
    graph.push(frame)
    seen = graph.pull().to_ndarray()[0, 0]
    known = [Colours(shares, full) for shares in (BT601, BT709, BT2020) for full in (False, True)]
    return min(known, key=lambda colours: np.abs(matrix_to_rgb(colours) @ (*_TEST_YUV, 1) - seen).sum())
