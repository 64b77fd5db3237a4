"""Video through FFmpeg: opening a container and decoding as few frames as `fps` allows."""

from __future__ import annotations

import heapq
import logging
import math
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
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
from edgesight.cameras.hardware import open_hardware_decoder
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
_KEY_WAIT = 2.0  # seconds of damaged video that are withheld, in the hope of a key frame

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
    """Return the first video stream. Raises InputError if there is none, or its frames are too large."""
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


class _Decoded(NamedTuple):
    """A frame out of a codec."""

    pts: int | None
    is_corrupt: bool
    load: Callable[[], Picture]


class VideoDecoder:
    """Turns one stream's packets into captures. It skips frames that `fps` will drop, and marks damage."""

    def __init__(
        self,
        stream: av.VideoStream,
        slot_of: SlotOf | None = None,
        hardware: str = "none",
        *,
        has_tags: bool = True,
    ) -> None:
        """`has_tags` says whether the container can give colours and rotation, as a file's does."""
        self._stream = stream
        self._codec = self._software = stream.codec_context
        self._software.thread_count = 1  # more threads cost a frame of delay and of memory each
        self._software.options = dict(DECODER_OPTIONS)
        self.can_suspend = self._software.name in ("h264", "hevc")
        # Only the stream's own codec knows the container's tags, but it keeps its frames' memory for good.
        if self.can_suspend and not has_tags:
            self._codec = self._software = self._new_software_codec()
        self.interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        self._tick = float(stream.time_base or 0)
        # AVI stores no presentation times, and FFmpeg's guesses are wrong where frames are reordered.
        self._timed = not (stream.container.format.name == "avi" and self._software.has_b_frames)
        self._timestamp = -self.interval
        self._slot_of = slot_of if self._timed and self._software.name == "h264" else None
        self._decoded: deque[float] = deque(maxlen=_REORDER_DEPTH)
        self._skippable: list[float] = []  # a heap of the timestamps that the codec was free to skip
        self._needs_key = True  # the codec lacks the frames that the next packets refer to
        self._damaged: int | None = None  # the packets since damage, which spreads up to the next key frame
        self._is_fresh = True  # the codec has had no packet
        self._key_arrived = -math.inf  # the latest to be received, which may still be waiting
        self._colours = ColourReader()
        self._tags: tuple[Colours, int, float] | None = None  # with the rotation and the pixels' aspect
        self._has_restarted = False  # later codecs lack the container's tags, so `_tags` then stays
        self._start: av.Packet[Any] | None = None  # the key frame that the codec began at, until it is out
        self._repeats_key = False  # that key frame has been given already
        self._unanswered = 0
        self._is_skipping = self._has_timestamps = False
        self._wants_hardware = hardware != "none" and self._software.name != "mjpeg"
        self._open_hardware()

    @property
    def is_whole(self) -> bool:
        """Whether the next packet gives a whole frame, even if it is no key frame."""
        return not self._needs_key and self._damaged is None

    @cached_property
    def has_hardware(self) -> bool:
        """Whether the board has a decoder for this stream."""
        with suppress(Unavailable):
            return self._codec is not self._software or open_hardware_decoder(self._stream) is not None
        return False

    def note_key(self) -> None:
        """Note, on the receiving thread, that a key frame has come. Late packets can be skipped up to it."""
        self._key_arrived = time.monotonic()

    def captures(self, packet: av.Packet[Any], arrival: Arrival | None = None) -> Iterable[Capture]:
        """Return the captures that `packet` completes, in order of display. An empty packet ends the stream.

        Late packets are skipped only up to a key frame that has come, since the next may be a minute away.
        """
        if arrival is None:
            return self._captures(packet)
        # Raw video has no timestamps, and the rate that it declares need not be the one that it has.
        self._has_timestamps = self._timed and packet.pts is not None
        can_skip = arrival.is_late and self._key_arrived > arrival.at
        self._is_skipping = can_skip or (self._is_skipping and not packet.is_keyframe)
        if self._is_skipping:
            self._needs_key = True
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
        """Flush the codec, and return its frames. After this only `pass_over` and `resume` may be called."""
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
        self._restart(key)
        self._repeats_key = True
        if self._decode(key):
            self._start, self._repeats_key = None, False

    def _restart(self, key: av.Packet[Any]) -> None:
        """Begin at `key` with a codec that remembers no frame.

        With intra refresh a key frame only begins to renew the picture. A new codec gives nothing until that
        is done, where a used one would fill the rest in from its stale frames.
        """
        if not self._is_fresh:
            self._codec = self._software = self._new_software_codec()
            self._has_restarted = True
            self._open_hardware()
        self._start, self._repeats_key = key, False
        self._needs_key, self._damaged, self._unanswered = False, None, 0

    def _open_hardware(self) -> None:
        if self._wants_hardware:
            try:
                self._codec = open_hardware_decoder(self._stream)
            except Unavailable as error:
                log.warning("the hardware decoder can't be used (%s); decoding in software", error)
                self._wants_hardware = False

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
        return capture._replace(timestamp=timestamp, arrival=Arrival(arrival.at, self._is_skipping))

    def _captures(self, packet: av.Packet[Any]) -> Iterator[Capture]:
        if self._software.name == "mjpeg":
            if packet.size:
                yield Capture(self._stamp(packet.pts), partial(_load_jpeg, packet))
            return
        if packet.is_keyframe and not (packet.is_corrupt or self.is_whole):
            yield from self._lost_in_codec()
            self._restart(packet)
        if packet.size and self._needs_key:
            yield Capture(self._stamp(packet.pts), _load_keyless)
            return
        if self._damaged is not None:
            self._damaged += 1
        if packet.is_corrupt:
            self._note_damage()
        if self._is_leading(packet):  # the codec drops it, but it still counts
            yield Capture(self._timestamp, None)
        unwanted = False
        if self._slot_of and packet.pts is not None:
            unwanted = self._is_unwanted(packet.pts * self._tick, self._slot_of)
            self._codec.skip_frame = "NONREF" if unwanted else "DEFAULT"
        frames = self._decode(packet)
        if packet.size and (frames is None or (self._unanswered > _REORDER_DEPTH and not unwanted)):
            yield Capture(self._stamp(packet.pts), _load_broken)
        for frame in frames or ():
            yield from self._captures_of(frame)

    def _lost_in_codec(self) -> Iterator[Capture]:
        """Yield a broken capture for each frame that a damaged stream's codec holds, so that it counts."""
        if not self._needs_key:
            for frame in self._decode(av.Packet()) or ():
                yield Capture(self._stamp(frame.pts), _load_broken)

    def _is_leading(self, packet: av.Packet[Any]) -> bool:
        """Whether a packet is shown before the key frame that the codec began at, and lacks references."""
        key = self._start
        if key is None or key.pts is None or packet.pts is None or not self._timed:
            return False
        return 0 < (key.pts - packet.pts) * self._tick <= _REORDER_DEPTH * self.interval

    def _captures_of(self, frame: _Decoded) -> Iterator[Capture]:
        is_repeat, self._repeats_key, self._start = self._repeats_key, False, None
        if is_repeat:
            return
        yield from self._skipped_before(frame.pts)
        if frame.is_corrupt:
            self._note_damage()
        if self._damaged is None:
            yield Capture(self._stamp(frame.pts), frame.load)
        elif self._damaged * self.interval <= _KEY_WAIT:
            yield Capture(self._stamp(frame.pts), _load_broken)
        else:
            yield Capture(self._stamp(frame.pts), frame.load, is_damaged=True)

    def _note_damage(self) -> None:
        self._damaged = self._damaged or 0

    def _decode(self, packet: av.Packet[Any]) -> list[_Decoded] | None:
        """The frames that came out, or None if the packet's was lost."""
        self._is_fresh = False
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            check_frame_size(self._codec.width, self._codec.height)
            self._give_up_hardware(str(error.strerror))
            self._note_damage()
            return None
        self._unanswered = 0 if frames else self._unanswered + 1
        if self._unanswered > _MAX_UNANSWERED_PACKETS:
            self._give_up_hardware("it gives no frames")
        return [_Decoded(frame.pts, frame.is_corrupt, self._loader(frame)) for frame in frames]

    def _loader(self, frame: av.VideoFrame) -> Callable[[], Picture]:
        if self._codec is self._software:
            return partial(self._load, frame)
        # Copy it at once: at a change of size, FFmpeg waits until the driver has all its buffers back.
        picture = self._load(frame, copy=True)
        return lambda: picture

    def _give_up_hardware(self, reason: str) -> None:
        if self._codec is not self._software:
            log.warning("the hardware decoder failed (%s); decoding in software", reason)
            self._codec, self._needs_key, self._wants_hardware = self._software, True, False

    def _is_unwanted(self, timestamp: float, slot_of: SlotOf) -> bool:
        """Whether this frame's slot is past, or will go to an earlier frame that is being decoded."""
        slot = slot_of(timestamp)
        if slot < 0 or any(other < timestamp and slot_of(other) == slot for other in self._decoded):
            if len(self._skippable) < _MAX_SKIPPABLE:
                heapq.heappush(self._skippable, timestamp)
            return True
        self._decoded.append(timestamp)
        return False

    def _skipped_before(self, pts: int | None) -> Iterator[Capture]:
        """Yield an empty capture for each earlier frame that the codec skipped, so that it counts."""
        shown = -math.inf if pts is None else pts * self._tick
        while self._skippable and self._skippable[0] <= shown:
            if (timestamp := heapq.heappop(self._skippable)) < shown:
                yield Capture(timestamp, None)

    def _stamp(self, pts: int | None) -> float:
        timed = self._timed and pts is not None
        self._timestamp = (pts or 0) * self._tick if timed else self._timestamp + self.interval
        return self._timestamp

    def _load(self, frame: av.VideoFrame, *, copy: bool = False) -> Picture:
        if not (self._tags and self._has_restarted):
            aspect = self._stream.sample_aspect_ratio or self._codec.sample_aspect_ratio or 1
            self._tags = self._colours.read(frame), rotation_of(frame), float(aspect)
        return picture_of(frame, *self._tags, copy=copy)


def _load_jpeg(packet: av.Packet[Any]) -> Picture:
    from edgesight.cameras.picture_formats import JpegPicture

    return _load_broken() if packet.is_corrupt else JpegPicture(bytes(packet))


def _load_broken() -> Picture:
    raise BrokenFrame("the video is damaged")


def _load_keyless() -> Picture:
    raise BrokenFrame(
        "the video has had no key frame; have the camera send one every 1 or 2 s, "
        'with its "smart" codec and intra refresh off'
    )
