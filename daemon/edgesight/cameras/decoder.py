"""Turns a video stream's packets into captures: none from a broken frame, and as few decoded as can be."""

from __future__ import annotations

import heapq
import logging
import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import av

from edgesight.cameras.capture import BrokenFrame, Capture, TurnOf, check_frame_size
from edgesight.cameras.colours import ColourReader
from edgesight.cameras.ffmpeg import DECODER_OPTIONS
from edgesight.cameras.frame import Picture
from edgesight.cameras.hardware import open_hardware_decoder
from edgesight.cameras.planes import picture_of
from edgesight.errors import Unavailable

log = logging.getLogger(__name__)

_REORDER_DEPTH = 16  # the most frames that H.264 may send out of order
_MOST_SKIPPABLE = 1000  # only a stream whose clock jumps back leaves any behind
_HARDWARE_PATIENCE = 64  # packets that a hardware decoder may swallow without giving a frame


class Decoder:
    def __init__(self, stream: av.VideoStream, turn_of: TurnOf | None = None, hardware: str = "none") -> None:
        self._codec = self._software = stream.codec_context
        self._software.thread_count = 1  # more threads cost a frame of delay and of memory each
        self._software.options = dict(DECODER_OPTIONS)
        self._tick = float(stream.time_base or 0)
        self._interval = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        # AVI stores no presentation times, and FFmpeg's guesses are wrong where frames are reordered.
        self._timed = not (stream.container.format.name == "avi" and self._software.has_b_frames)
        self._timestamp = -self._interval
        self._turn_of = turn_of if self._timed and self._software.name == "h264" else None
        self._decoded: deque[float] = deque(maxlen=_REORDER_DEPTH)
        self._skippable: list[float] = []  # a heap of the timestamps that the codec was free to skip
        self._whole_from: float | None = None  # the pts from which frames can be trusted
        self._colours = ColourReader()
        self._unanswered = 0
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

    def _decode(self, packet: av.Packet[Any]) -> list[av.VideoFrame] | list[None]:
        """The frames that came out, or a None for the one that was lost."""
        if self._turn_of and packet.pts is not None:
            unwanted = self._is_unwanted(packet.pts * self._tick, self._turn_of)
            self._codec.skip_frame = "NONREF" if unwanted else "DEFAULT"
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError as error:
            check_frame_size(self._codec.width, self._codec.height)
            self._give_up_hardware(str(error.strerror))
            self._whole_from = None
            return [None] if packet.size else []
        self._unanswered = 0 if frames else self._unanswered + 1
        if self._unanswered > _HARDWARE_PATIENCE:
            self._give_up_hardware("it gives no frames")
        return frames

    def _give_up_hardware(self, reason: str) -> None:
        if self._codec is not self._software:
            log.warning("the hardware decoder failed (%s); decoding in software", reason)
            self._codec, self._whole_from = self._software, None

    def _is_unwanted(self, timestamp: float, turn_of: TurnOf) -> bool:
        """Whether this frame's turn is over, or will go to an earlier frame that is being decoded."""
        turn = turn_of(timestamp)
        if turn < 0 or any(other < timestamp and turn_of(other) == turn for other in self._decoded):
            if len(self._skippable) < _MOST_SKIPPABLE:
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
