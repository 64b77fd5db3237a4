"""Dozing: while a scene is quiet only its key frames are decoded, and the packets between them are held."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from edgesight import limits
from edgesight.cameras.frame import Arrival, Capture, Picture
from edgesight.cameras.receiver import MAX_WAIT
from edgesight.cameras.sources.opening import PacketStage

if TYPE_CHECKING:
    from edgesight.cameras.decoder import Received, VideoDecoder


class Scene(Protocol):
    """What the analysis says counts as quiet, or as fast. A reader asks only on the analysing thread."""

    @property
    def is_idle(self) -> bool:
        """Whether nothing needs the next frames, unless they show a change."""

    @property
    def needs_more_frames(self) -> bool:
        """Whether something moves too fast to be followed at the usual rate."""

    def is_unchanged(self, picture: Picture) -> bool:
        """Whether a later picture shows nothing that would be looked at."""


@dataclass(frozen=True, kw_only=True)
class DozeParameters:
    """Times are in seconds. A group is a key frame and the packets up to the next."""

    max_held_seconds: float = 2.05  # a visit that is longer is in a key frame; 2 s and a camera's drift
    arrival_jitter: float = 0.5
    max_held_bytes: int = 16 * limits.MIB
    max_held_packets: int = 2000
    min_group_packets: int = 3  # a shorter group costs less to decode than to check
    jump_factor: float = 2.0  # times the largest packet of the latest quiet groups...
    jump_bytes: int = 32  # ...and this, as a still picture's packets can be all but empty
    quiet_groups: int = 16  # enough to learn an encoder whose rate swings
    catch_up_speed: float = 1.5  # times real time; analysis that is slower than this drops frames
    catch_up_grace: float = 0.5
    caught_up_wait: float = 0.1  # of a packet
    extra_wait: float = 5.0  # that decoding may fall further behind after waking, before it skips


@dataclass
class _Group:
    """The packets since the latest key frame."""

    key: Received | None = None
    packets: int = 0
    largest: int = 0  # in bytes, the key frame aside


class Dozer(PacketStage):
    """Holds a group of pictures, and decodes each packet now, later or never.

    `is_quiet` says whether the scene is idle, and if it is given a picture, unchanged in that.
    A dozer that isn't enabled still dozes up to the next key frame, in place of skipping to it.
    """

    def __init__(
        self,
        is_quiet: Callable[[Picture | None], bool],
        *,
        is_enabled: bool,
        parameters: DozeParameters = DozeParameters(),
    ) -> None:
        self.is_idle = False  # the scene's, as the analysing thread last set it
        self.is_possible = False  # the source has turned out to be a video that can doze
        self.is_dozing = False  # only key frames are being decoded
        self.is_open = False  # a connection's packets are passing through
        self.has_hardware = False  # packets have been late, and the board has a decoder for them
        self.dozed = 0  # frames that were never decoded
        self._is_quiet, self._is_enabled, self._parameters = is_quiet, is_enabled, parameters
        self._extra_wait = parameters.extra_wait if is_enabled else MAX_WAIT
        self._reset()

    @property
    def slack(self) -> float:
        """The seconds that the frame in hand may wait for analysis, while a live camera catches up."""
        return max(self._due - time.monotonic(), 0.0)

    @property
    def has_rare_keys(self) -> bool:
        """Whether key frames are so far apart that dozing could hide a visit. One long gap doesn't count."""
        return self._long_groups > 1

    def captures(self, decoder: VideoDecoder, packets: Iterable[Received]) -> Iterator[Capture]:
        """One connection's captures. What is held when it ends or fails is decoded first."""
        if not decoder.can_suspend:
            yield from super().captures(decoder, packets)
            return
        self._decoder, self.is_possible, self.is_open = decoder, True, True
        try:
            try:
                for received in packets:
                    yield from self._take(received)
            except Exception:
                yield from self._wake()
                raise
            yield from self._wake()
        finally:
            self._reset()
            del self._decoder

    def _reset(self) -> None:
        self.is_dozing = self.is_open = False
        self._long_groups = 0  # in a row, up to the latest that ended
        self._key: Received | None = None  # the latest that was given alone; decoding resumes from it
        self._held: deque[Received] = deque()
        self._held_bytes = 0
        self._group = _Group()
        self._largest: deque[int] = deque(maxlen=self._parameters.quiet_groups)
        self._max_wait = MAX_WAIT
        self._catch_up: tuple[float, float] | None = None  # when it woke, and when its first packet arrived
        self._due = -math.inf

    def _take(self, received: Received) -> Iterator[Capture]:
        packet, arrival = received
        if not packet.size:  # the end of a file
            yield from self._wake()
            yield from self._decode(received)
        elif packet.is_keyframe:
            yield from self._take_key(received)
        else:
            self._group.packets += 1
            self._group.largest = max(self._group.largest, packet.size)
            if self.is_dozing or (self._is_late(arrival) and self._may_doze_to_catch_up(received)):
                self._hold(received)
                if self._must_wake(received):
                    yield from self._wake()
            else:
                yield from self._decode(received)

    def _may_doze_to_catch_up(self, received: Received) -> bool:
        is_key_near = not (self._long_groups or self._is_group_long(received))
        return self.is_idle and self._decoder.is_whole and is_key_near

    def _take_key(self, key: Received) -> Iterator[Capture]:
        is_long = self._is_group_long(key)
        self._long_groups = self._long_groups + 1 if is_long else 0
        group, self._group = self._group, _Group(key, 1)
        is_wanted = self._is_enabled and group.packets >= self._parameters.min_group_packets and not is_long
        if (
            (is_wanted or (self.is_dozing and not is_long))
            and not (self.is_dozing and self._is_late(key.arrival))  # key frames alone are too much
            and self._is_quiet(None)
            and (picture := self._decoder.decode_alone(key.packet))
            and self._is_quiet(picture)
        ):
            self._largest.append(group.largest)
            yield from self._pass_over(key, picture)
            if not is_wanted:
                yield from self._wake()
        else:
            yield from self._wake()
            yield from self._decode(key)

    def _hold(self, received: Received) -> None:
        self._begin_dozing()
        self._held.append(received)
        self._held_bytes += received.packet.size

    def _begin_dozing(self) -> None:
        self.is_dozing, self._max_wait = True, MAX_WAIT + self._extra_wait
        self._catch_up, self._due = None, -math.inf

    def _must_wake(self, received: Received) -> bool:
        """Whether to stop holding packets. A larger packet is an early sign of a change."""
        p = self._parameters
        return (
            not self.is_idle
            or received.packet.size > p.jump_factor * max(self._largest, default=math.inf) + p.jump_bytes
            or self._is_group_long(received)
            or self._held_bytes > p.max_held_bytes
            or len(self._held) > p.max_held_packets
        )

    def _pass_over(self, key: Received, picture: Picture) -> Iterator[Capture]:
        """Discard the held packets undecoded, as the key frame after them shows no change."""
        if self._key is None:
            yield from self._decoder.suspend(self._held[0].arrival if self._held else key.arrival)
        self._begin_dozing()
        held, self._held, self._held_bytes, self._key = self._held, deque(), 0, key
        self.dozed += len(held)
        yield from self._decoder.pass_over(held, key, picture)

    def _wake(self) -> Iterator[Capture]:
        """Go back, and decode what is held."""
        if not self.is_dozing:
            return
        self.is_dozing, self._held_bytes = False, 0
        if self._key:
            self._decoder.resume(self._key.packet)
            self._key = None
        if self._held and (first := self._held[0].arrival):
            now = time.monotonic()
            self._catch_up, self._max_wait = (now, first.at), now - first.at + self._extra_wait
        while self._held:
            yield from self._decode(self._held.popleft())

    def _decode(self, received: Received) -> Iterable[Capture]:
        packet, arrival = received
        if arrival is None:
            return self._decoder.captures(packet)
        p, is_late = self._parameters, self._is_late(arrival)
        if is_late:
            self.has_hardware = self._decoder.has_hardware
        if is_late or (not self._held and time.monotonic() - arrival.at < p.caught_up_wait):
            self._max_wait, self._catch_up = MAX_WAIT, None
        elif self._catch_up:
            woke, first = self._catch_up
            self._due = woke + p.catch_up_grace + (arrival.at - first) / p.catch_up_speed
        return self._decoder.captures(packet, Arrival(arrival.at, is_late))

    def _is_late(self, arrival: Arrival | None) -> bool:
        return arrival is not None and time.monotonic() - arrival.at > self._max_wait

    def _is_group_long(self, latest: Received) -> bool:
        """Whether the group is too long to hold, by timestamps or by arrival: a camera's clock can err."""
        p, key = self._parameters, self._group.key
        seconds = self._group.packets * self._decoder.interval
        if key and key.packet.pts is not None and latest.packet.pts is not None:
            seconds = float((latest.packet.pts - key.packet.pts) * (latest.packet.time_base or 0))
        if key and key.arrival and latest.arrival:
            seconds = max(seconds, latest.arrival.at - key.arrival.at - p.arrival_jitter)
        return seconds > p.max_held_seconds
