"""Video through FFmpeg: opening a container and decoding as few frames as `fps` allows."""

from __future__ import annotations

import heapq
import logging
import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import av

from edgesight import limits
from edgesight.cameras.frame import (
    Arrival,
    BrokenFrame,
    Capture,
    Colours,
    Picture,
    SlotOf,
    check_frame_size,
)
from edgesight.cameras.video_frames import ColourReader, picture_of, rotation_of
from edgesight.errors import InputError, Unavailable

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


# PyAV 10 passes FFmpeg's messages to `logging`. They repeat URLs, and come once for each damaged block.
logging.getLogger("libav").setLevel(logging.CRITICAL + 1)
# Options are given before the format is known, so some go unused. PyAV 19 prints those.
warnings.filterwarnings("ignore", ".* did not use these options")


class Readable(Protocol):
    """As much of a file as FFmpeg needs."""

    def read(self, size: int, /) -> bytes:
        """Up to `size` bytes, and none at the end."""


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


class Received(NamedTuple):
    """A packet of video. One from a file has no arrival."""

    packet: av.Packet[Any]
    arrival: Arrival | None


class VideoDecoder:
    """Turns one stream's packets into captures. It skips frames that `fps` will drop, and marks damage."""

    def __init__(self, stream: av.VideoStream, slot_of: SlotOf | None = None, hardware: str = "none") -> None:
        self._stream = stream
        self._codec = self._software = stream.codec_context
        self._software.thread_count = 1  # more threads cost a frame of delay and of memory each
        self._software.options = dict(DECODER_OPTIONS)
        self.can_doze = self._software.name in ("h264", "hevc")
        self.interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self._tick = float(stream.time_base or 0)
        # AVI stores no presentation times, and FFmpeg's guesses are wrong where frames are reordered.
        self._timed = not (stream.container.format.name == "avi" and self._software.has_b_frames)
        self._timestamp = -self.interval
        self._slot_of = slot_of if self._timed and self._software.name == "h264" else None
        self._decoded: deque[float] = deque(maxlen=_REORDER_DEPTH)
        self._skippable: list[float] = []  # a heap of the timestamps that the codec was free to skip
        self._whole_from: float | None = None  # the pts from which frames can be trusted
        self._colours = ColourReader()
        self._tags: tuple[Colours, int] | None = None  # with the rotation, of the latest frame loaded
        self._has_own_codec = False  # unlike the stream's, it lacks the tags that the container has
        self._resumed_at: int | None = None  # the pts of a key frame, until a later packet comes
        self._repeats_key = False  # the next frame out of the codec has been given already
        self._unanswered = 0
        self._is_skipping = self._has_timestamps = False
        self._hardware = "none" if self._software.name == "mjpeg" else hardware
        self._open_hardware()

    @property
    def is_whole(self) -> bool:
        """Whether the next packet can be decoded, even if it is no key frame."""
        return self._whole_from is not None

    def captures(self, packet: av.Packet[Any], arrival: Arrival | None = None) -> Iterable[Capture]:
        """What `packet` completes, in order of display. An empty packet ends the stream.

        A late packet is skipped, and so are those up to the next key frame.
        """
        if arrival is None:
            return self._captures(packet)
        # Raw video has no timestamps, and the rate that it declares need not be the one that it has.
        self._has_timestamps = self._timed and packet.pts is not None
        self._is_skipping = arrival.is_late or (self._is_skipping and not packet.is_keyframe)
        if self._is_skipping:
            self._whole_from = None
            return [self._live(Capture(self._stamp(packet.pts), None), arrival)]
        return (self._live(capture, arrival) for capture in self._captures(packet))

    def decode_alone(self, key: av.Packet[Any]) -> Picture | None:
        """A key frame's picture, if it gives a whole one. The stream's own decoding isn't disturbed."""
        if self._tags is None or key.is_corrupt:
            return None
        codec = self._new_software_codec()
        try:
            frames = [*codec.decode(key), *codec.decode(None)]
        except av.FFmpegError:
            return None
        return picture_of(frames[0], *self._tags) if len(frames) == 1 and not frames[0].is_corrupt else None

    def suspend(self, arrival: Arrival | None) -> Iterator[Capture]:
        """The frames that the codec still holds. After this only `pass_over` and `resume` may be called."""
        captures = list(self._captures(av.Packet()))
        captures += [Capture(timestamp, None) for timestamp in sorted(self._skippable)]
        self._skippable, self._is_skipping = [], False
        return (self._live(capture, arrival) for capture in captures)

    def pass_over(self, held: Sequence[Received], key: Received, picture: Picture) -> Iterator[Capture]:
        """Captures for packets that will never be decoded, and then for the key frame that follows them."""
        in_display_order = sorted((packet for packet, _ in held), key=lambda packet: packet.pts or 0)
        for packet, (_, arrival) in zip(in_display_order, held, strict=True):
            before = self._timestamp
            self._timestamp = max(self._stamp(packet.pts), before)  # some are shown before their key frame
            yield self._live(Capture(self._timestamp, None), arrival)
        yield self._live(Capture(self._stamp(key.packet.pts), lambda: picture), key.arrival)

    def resume(self, key: av.Packet[Any]) -> None:
        """Start again from the latest key frame that `pass_over` gave, and don't give it twice."""
        self._codec = self._software = self._new_software_codec()
        self._open_hardware()
        self._has_own_codec, self._whole_from = True, -math.inf
        self._resumed_at = key.pts if self._timed else None
        self._repeats_key = not self._decode(key)

    def _open_hardware(self) -> None:
        if self._hardware != "none":
            try:
                self._codec = open_hardware_decoder(self._hardware, self._stream)
            except Unavailable as error:
                log.warning("the %s decoder can't be used (%s); decoding in software", self._hardware, error)
                self._hardware = "none"

    def _new_software_codec(self) -> av.VideoCodecContext:
        original = self._stream.codec_context
        codec = av.CodecContext.create(original.name, "r")
        assert isinstance(codec, av.video.codeccontext.VideoCodecContext)
        if original.extradata:
            codec.extradata = original.extradata
        codec.thread_count, codec.options = 1, dict(DECODER_OPTIONS)
        return codec

    def _live(self, capture: Capture, arrival: Arrival | None) -> Capture:
        if arrival is None:
            return capture
        timestamp = capture.timestamp if self._has_timestamps else None
        return Capture(timestamp, capture.load, Arrival(arrival.at, self._is_skipping))

    def _captures(self, packet: av.Packet[Any]) -> Iterator[Capture]:
        if self._software.name == "mjpeg":
            if packet.size:
                yield Capture(self._stamp(packet.pts), partial(_load_jpeg, packet))
            return
        if self._resumed_at is not None and packet.pts is not None and packet.pts < self._resumed_at:
            yield Capture(self._timestamp, None)  # it is shown before the key frame
            return
        self._resumed_at = None
        if packet.is_corrupt:
            self._whole_from = None
        elif packet.is_keyframe and self._whole_from is None:
            self._whole_from = -math.inf if packet.pts is None else packet.pts
        if packet.size and self._whole_from is None:
            yield Capture(self._stamp(packet.pts), _load_broken)
            return
        if self._slot_of and packet.pts is not None:
            unwanted = self._is_unwanted(packet.pts * self._tick, self._slot_of)
            self._codec.skip_frame = "NONREF" if unwanted else "DEFAULT"
        for frame in self._decode(packet):
            if frame is None:
                yield Capture(self._stamp(packet.pts), _load_broken)
            elif self._repeats_key:
                self._repeats_key = False
            else:
                yield from self._skipped_before(frame)
                load = partial(self._load, frame) if self._is_whole(frame) else _load_broken
                yield Capture(self._stamp(frame.pts), load)

    def _decode(self, packet: av.Packet[Any]) -> list[av.VideoFrame] | list[None]:
        """The frames that came out, or a None for the one that was lost."""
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
            self._codec, self._whole_from, self._hardware = self._software, None, "none"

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
        self._timestamp = (pts or 0) * self._tick if timed else self._timestamp + self.interval
        return self._timestamp

    def _load(self, frame: av.VideoFrame) -> Picture:
        if not (self._tags and self._has_own_codec):
            self._tags = self._colours.read(frame), rotation_of(frame)
        return picture_of(frame, *self._tags)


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
