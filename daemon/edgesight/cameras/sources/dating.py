"""When a watched folder's file was taken, and whether it is news.

Each piece of evidence says something else:

- That a file appeared between two scans says when it arrived, but old files arrive too.
- Its modification time tells an upload, which is written now, from a copy that keeps its old time.
- The camera's stamp (EXIF, or a video's creation time) is by a clock that may be hours or years wrong. But
  the difference between two stamps is right, which tells a card that is being copied from one upload.
  And uploads that come well apart, each as late as the last, show a clock that is wrong by that much.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

FRESH_SECONDS = 300.0  # for a slow upload, a file server's clock, and the wait for its turn
UNKNOWN_AGE = 60.0  # of a file that is dated in the future: rather too old than falsely fresh
# A stamp that is older than any time zone explains is believed, unless it is of a clock that was never set.
ZONES_SECONDS, NEVER_SET_SECONDS = 26 * 3600.0, 365 * 86400.0
_YEAR_1971 = 365 * 86400  # a stamp before this is a field left at zero


class Stamp(NamedTuple):
    """What a file says of itself."""

    began: float | None = None  # by the camera's clock, in Unix seconds
    duration: float = 0.0


def read_stamp(path: Path, *, is_video: bool) -> Stamp:
    """Read a file's stamp from its header alone. The stamp is empty if that fails."""
    try:
        if is_video:
            stamp = _video_stamp(path)
        else:
            from edgesight.cameras.picture_formats import exif_time

            stamp = Stamp(exif_time(path))
    except Exception:  # libraries raise all kinds on bad metadata, and the pixels may still be whole
        return Stamp()
    return stamp if (stamp.began or 0) > _YEAR_1971 else Stamp(None, stamp.duration)


def is_backlog(stamps: Sequence[Stamp]) -> bool:
    """Whether files that arrived together were taken on different occasions."""
    times = [stamp.began for stamp in stamps if stamp.began is not None]
    return bool(times) and max(times) - min(times) > FRESH_SECONDS


class CameraClock:
    """What the files that arrive tell of their camera's clock."""

    def __init__(self) -> None:
        self._lag = self._since = 0.0

    def is_wrong(self, stamp: Stamp, now: float) -> bool:
        """Whether a file that has just arrived with this stamp is new, whatever that says."""
        if stamp.began is None:
            return True
        if abs((lag := now - stamp.began) - self._lag) > FRESH_SECONDS:
            self._lag, self._since = lag, now
        return not ZONES_SECONDS < lag < NEVER_SET_SECONDS or now - self._since > 2 * FRESH_SECONDS


def date(
    stamp: Stamp, modified: float, now: float, *, has_arrived: bool, is_misdated: bool
) -> tuple[float, float]:
    """Return when a file was taken, and until when it is news. It `has_arrived` if it came while watched."""
    latest = min(modified, now) - stamp.duration  # nothing is recorded after it was written
    is_stamp_recent = stamp.began is not None and latest - FRESH_SECONDS <= stamp.began <= now
    is_upload = is_stamp_recent or stamp.began is None or is_misdated
    if has_arrived and is_upload and modified > now - FRESH_SECONDS:
        began = min(stamp.began, latest) if stamp.began and is_stamp_recent else latest
        return began, min(modified, now) + FRESH_SECONDS
    if (modified if stamp.began is None else stamp.began) > now:
        return min(latest, now - stamp.duration - UNKNOWN_AGE), 0.0
    return (latest if stamp.began is None else min(stamp.began, latest)), 0.0


def _video_stamp(path: Path) -> Stamp:
    from edgesight.cameras.sources.video import open_video

    with open_video(path) as container:
        duration, created = (container.duration or 0) / 1e6, container.metadata.get("creation_time", "")
    try:  # MP4 and MOV give UTC. AVI gives no zone, and is taken as local time.
        return Stamp(datetime.fromisoformat(created).timestamp(), duration)
    except ValueError:
        return Stamp(None, duration)
