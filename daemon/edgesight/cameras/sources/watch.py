"""A watched folder: each picture and video in it or under it, once, when it is whole."""

import logging
import math
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from edgesight import limits
from edgesight.cameras.frame import BrokenFrame, Capture, Captures, Pause, Picture, TooLarge
from edgesight.cameras.origin import Origin
from edgesight.cameras.sources import dating
from edgesight.cameras.sources.files import counting_order
from edgesight.cameras.sources.listing import Cause, Fault, Found, Listing, key_of, printable, scan
from edgesight.config.schema import CameraConfig
from edgesight.values.results import Receipt

log = logging.getLogger(__name__)

SCAN_SECONDS = 1.0
MAX_SCAN_SHARE = 0.05  # of the time; a large folder is scanned less often
PICTURE_SETTLE_SECONDS, VIDEO_SETTLE_SECONDS = 1.0, 3.0  # a file must stay the same for this long
# For this long, a new file that is cut short is taken for an upload that has stalled.
PICTURE_STALL_SECONDS, VIDEO_STALL_SECONDS = 15.0, 300.0
RETRY_SECONDS, DAMAGED_RETRY_SECONDS = 5.0, 3600.0
TOGETHER_SECONDS = 10.0  # files that arrive within this long have come together
ABSENT_REMEMBERED = 10_000  # so that a card which is taken out and put back isn't analysed again

_ALIVE = Capture(None, None)  # no frame, but the folder is there and its reader isn't stuck


@dataclass
class _Pending:
    """One version of a file that had no receipt when it was found. Times are on the monotonic clock."""

    key: str
    file: Found
    order: str
    seen_at: float
    due_at: float  # infinite while it is being analysed, and after
    has_arrived: bool  # while the folder was being watched
    in_backlog: bool = False
    is_analysed: bool = False
    fault: Fault | None = None

    def finish(self, is_analysed: bool) -> None:
        """Record the outcome. The analysing thread calls this."""
        self.is_analysed = is_analysed
        self.fault = None if is_analysed else Fault(self.file.path, "failed", "its analysis failed")


class WatchedFolder:
    """Accounts for every file: analysed, waiting, ignored, or counted with its cause.

    One thread takes its `captures`. Any may read `counts` and `problem`, and call `preview_again`.
    """

    def __init__(self, config: CameraConfig, analysed: Collection[str] | None) -> None:
        """`analysed` has the keys of earlier receipts, oldest first. With None, there is one pass."""
        self.counts: dict[str, int] | None = None  # as of the latest scan
        self.problem: str | None = None
        self._config, self._folder = config, Path(config.source)
        self.is_one_pass = analysed is None
        self._analysed = dict.fromkeys(analysed or ())
        self._pending: dict[str, _Pending] = {}
        self._arrivals: list[_Pending] = []  # the latest
        self._forgotten: tuple[str, ...] = ()  # to go with the next receipt
        self._latest: Found | None = None  # the file that was last analysed
        self._needs_preview = True
        self._clocks = dating.CameraClock(), dating.CameraClock()  # videos are often stamped in another zone
        self._began, self._position = time.monotonic(), 0.0

    def preview_again(self) -> None:
        """Give the latest analysed file once more, for the page."""
        self._needs_preview = True

    def captures(self, pause: Pause) -> Captures:
        """Yield the files' frames as they come. Raises Unavailable when the folder can't be read."""
        self.counts = self.problem = None
        self._needs_preview, scan_at = True, 0.0
        scan_seconds = deque([0.0], maxlen=3)
        while True:
            if (began := time.monotonic()) >= scan_at:
                self._take_in(scan(self._folder), is_watching=bool(scan_at))
                scan_seconds.append(time.monotonic() - began)
                # The quickest recent scan measures the folder's size. A slow one is a disk that spun up.
                scan_at = time.monotonic() + max(SCAN_SECONDS, min(scan_seconds) / MAX_SCAN_SHARE)
            yield _ALIVE
            if self._needs_preview:
                self._needs_preview = False
                yield from self._preview()
            for pending in self._due():
                yield from self._read(pending)
                yield _ALIVE
                if time.monotonic() >= scan_at and not self.is_one_pass:
                    break  # so that a new upload doesn't wait behind old files
            else:
                if self.is_one_pass or pause(SCAN_SECONDS):
                    return

    def _take_in(self, listing: Listing, *, is_watching: bool) -> None:
        now, files = time.monotonic(), listing.files
        self._analysed |= {key: None for key, pending in self._pending.items() if pending.is_analysed}
        self._pending = {
            key: self._pending.get(key) or self._new(key, file, now, has_arrived=is_watching)
            for key, file in files.items()
            if key not in self._analysed
        }
        self._latest = next((files[key] for key in reversed(self._analysed) if key in files), None)
        absent = [key for key in self._analysed if key not in files] if self._pending else []
        self._forgotten = tuple(islice(absent, max(len(absent) - ABSENT_REMEMBERED, 0)))
        self._mark_backlogs(now)
        self._count(listing)

    def _new(self, key: str, file: Found, now: float, *, has_arrived: bool) -> _Pending:
        wait = VIDEO_SETTLE_SECONDS if file.is_video else PICTURE_SETTLE_SECONDS
        due_at = now if self.is_one_pass else now + wait
        pending = _Pending(key, file, counting_order(file.path), now, due_at, has_arrived)
        if has_arrived:
            self._arrivals.append(pending)
        return pending

    def _mark_backlogs(self, now: float) -> None:
        """Mark files that came together but were taken far apart. Videos have a time zone of their own."""
        self._arrivals = [each for each in self._arrivals if now - each.seen_at <= TOGETHER_SECONDS]
        groups = defaultdict(list)
        for each in self._arrivals:
            groups[Path(each.file.path).parent, each.file.is_video].append(each)
        for (_, is_video), group in groups.items():
            paths = sorted({each.file.path for each in group}, key=counting_order)
            if len(paths) < 2 or all(each.due_at == math.inf for each in group):
                continue
            sample = {paths[0], *paths[-2:]}  # the very last may be half written
            stamps = [dating.read_stamp(self._folder / path, is_video=is_video) for path in sample]
            if dating.is_backlog(stamps):
                for each in group:
                    each.in_backlog = True

    def _count(self, listing: Listing) -> None:
        failed = [fault for each in self._pending.values() if (fault := each.fault)]
        faults = [*listing.faults, *failed]
        causes = Counter[str](fault.cause for fault in faults)
        self.counts = {
            "analysed": len(listing.files) - len(self._pending),
            "waiting": len(self._pending) - len(failed),
            "ignored": listing.ignored,
            **causes,
        }
        examples = (min(fault for fault in faults if fault.cause == cause) for cause in sorted(causes))
        parts = [f"{causes[each.cause]} {each.cause.replace('_', ' ')} ({each})" for each in examples]
        problem = f"not analysed: {', '.join(parts)}" if parts else None
        if problem and not self.problem and listing.faults:  # files that were read are logged one by one
            log.warning("%s: %s", self._folder, problem)
        self.problem = problem

    def _due(self) -> list[_Pending]:
        """List the files that are due, new uploads first."""
        now, recent = time.monotonic(), time.time() - dating.FRESH_SECONDS

        def rank(each: _Pending) -> tuple[bool, str]:
            return not (each.has_arrived and each.file.modified > recent and not each.in_backlog), each.order

        return sorted((each for each in self._pending.values() if each.due_at <= now), key=rank)

    def _read(self, pending: _Pending) -> Iterator[Capture]:
        file = pending.file
        patience = VIDEO_STALL_SECONDS if file.is_video else PICTURE_STALL_SECONDS
        is_uploading = (
            not self.is_one_pass
            and time.monotonic() - pending.seen_at < patience
            and time.time() - file.modified < dating.FRESH_SECONDS
        )
        try:
            if not self._is_unchanged(pending):
                return  # the next scan gives it a new key
            if file.is_video and is_uploading:
                from edgesight.cameras.sources.video import video_packets

                yield from (_ALIVE for _ in video_packets(self._folder / file.path))  # raises if cut short
            yield from self._hand_over(pending)
        except OSError as error:
            self._put_off(pending, "unreadable", str(error.strerror))
        except TooLarge as error:
            self._put_off(pending, "too_large", str(error))
        except Exception as error:  # whatever a decoder throws, the other files must have their turn
            if is_uploading:
                log.debug("%s: waiting for the rest of it (%s)", printable(file.path), error)
                pending.due_at = time.monotonic() + RETRY_SECONDS
            else:
                self._put_off(pending, "damaged", str(error) or type(error).__name__)

    def _is_unchanged(self, pending: _Pending) -> bool:
        """Whether the file is as the scan saw it. Raises OSError if it can't be read."""
        with (self._folder / pending.file.path).open("rb") as content:
            content.seek(max(pending.file.size - 1, 0))
            content.read(1)
            return key_of(pending.file.path, os.fstat(content.fileno())) == pending.key

    def _put_off(self, pending: _Pending, cause: Cause, detail: str) -> None:
        fault = Fault(pending.file.path, cause, detail)
        if fault != pending.fault:
            log.warning("%s/%s; not analysed", self._folder, fault)
        wait = RETRY_SECONDS if cause == "unreadable" else DAMAGED_RETRY_SECONDS
        pending.fault, pending.due_at = fault, time.monotonic() + wait

    def _hand_over(self, pending: _Pending) -> Iterator[Capture]:
        """Yield a file's frames, one behind the decoder, so that the last is known as such."""
        file = pending.file
        origin = self._origin(file, "video" if file.is_video else "picture", pending)
        start = self._position = max(self._position + SCAN_SECONDS, time.monotonic() - self._began)
        held: Capture | None = None
        try:
            for offset, picture in self._frames(file):
                yield held if held and picture else _ALIVE
                if picture:
                    taken, self._position = min(origin.taken + offset, time.time()), start + offset
                    part = replace(origin, taken=taken, read_at=time.time(), is_first=not held, is_last=False)
                    held = _capture(self._position, picture, part)
        except Exception as error:
            if held is None:
                raise
            if not self._is_still_there(pending):
                yield _as_last(held)  # it ends the tracks, and the whole video is read again later
                pending.due_at = time.monotonic() + RETRY_SECONDS
                return
            log.warning("%s/%s: %s; what it has is analysed", self._folder, origin.path, error)
        if held is None:
            raise BrokenFrame("no frame of it is whole")
        receipt, self._forgotten = Receipt(origin.path, pending.key, self._forgotten), ()
        for key in receipt.forgotten:
            del self._analysed[key]
        pending.fault, pending.due_at, self._latest = None, math.inf, file
        yield _as_last(held, receipt, pending)

    def _is_still_there(self, pending: _Pending) -> bool:
        """Whether the file can still be read. To FFmpeg, a lost disk looks like a video cut short."""
        with suppress(OSError):
            return self._is_unchanged(pending)
        return False

    def _preview(self) -> Iterator[Capture]:
        if file := self._latest:
            # Nothing is lost if the file can't be read now, as it has been analysed.
            with suppress(Exception), closing(self._frames(file)) as frames:
                picture = next(picture for _, picture in frames if picture)
                yield _capture(self._position, picture, self._origin(file, "preview"))

    def _origin(
        self, file: Found, kind: Literal["picture", "video", "preview"], pending: _Pending | None = None
    ) -> Origin:
        stamp, now = dating.read_stamp(self._folder / file.path, is_video=file.is_video), time.time()
        has_arrived = bool(pending and pending.has_arrived)
        is_alone = has_arrived and not (pending and pending.in_backlog)
        is_misdated = is_alone and self._clocks[file.is_video].is_wrong(stamp, now)
        began, fresh_until = dating.date(
            stamp, file.modified, now, has_arrived=has_arrived, is_misdated=is_misdated
        )
        return Origin(path=printable(file.path), kind=kind, taken=began, fresh_until=fresh_until)

    def _frames(self, file: Found) -> Generator[tuple[float, Picture | None], None, None]:
        """Yield each frame's seconds into the file, and its picture unless it is passed over."""
        path = self._folder / file.path
        if file.is_video:
            from edgesight.cameras.sources.video import video_pictures

            yield from video_pictures(path, self._config.usual_fps, self._config.hardware_decoder)
            return
        from edgesight.cameras.picture_formats import decode_still

        if file.size > limits.PICTURE_BYTES:
            raise TooLarge("the file", limits.describe_size(limits.PICTURE_BYTES))
        with path.open("rb") as content:
            picture = decode_still(content.read(file.size))
        yield 0.0, picture


def _capture(position: float, picture: Picture, origin: Origin) -> Capture:
    return Capture(position, lambda: picture, origin=origin)


def _as_last(capture: Capture, receipt: Receipt | None = None, pending: _Pending | None = None) -> Capture:
    assert capture.origin
    origin = replace(capture.origin, is_last=True, receipt=receipt)
    return capture._replace(origin=replace(origin, on_done=pending.finish) if pending else origin)
