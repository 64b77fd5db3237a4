"""Snapshots for MQTT: the best frame of each label's latest track, and one for each zone or line event."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.privacy import masks_on, pinned
from edgesight.drawing import boxed_jpeg, subject_of
from edgesight.tracking.track import Track
from edgesight.values.results import SNAPSHOT_EVENTS, Detection, Event, Snapshot

log = logging.getLogger(__name__)

MIN_QUALITY_GAIN = 1.15  # times the quality of the best so far
RESEND_SECONDS = 3.0


@dataclass
class _BestFrame:
    track: Track
    quality: float
    sent_at: float
    unsent: tuple[Picture, Detection] | None = None


class Snapshots:
    """Holds a frame for each label and each unsettled crossing, and encodes only what it sends."""

    def __init__(self) -> None:
        self._best: dict[str, _BestFrame] = {}
        self._unsettled: dict[str | None, Picture] = {}  # by track: where it was observed just over a line

    def update(self, frame: Frame, started: Sequence[Track]) -> list[Snapshot]:
        """Return a snapshot of each newly started track, and keep better views of others for later."""
        self._best |= {track.label: _BestFrame(track, track.quality, frame.position) for track in started}
        for best in self._best.values():
            track = best.track
            if track.observed_at == frame.position and track.quality > MIN_QUALITY_GAIN * best.quality:
                best.quality, best.unsent = track.quality, (frame.picture, _detection_of(track))
        return [each for track in started for each in _render(frame.picture, _detection_of(track))]

    def of_events(self, frame: Frame, events: Sequence[Event], pending: Sequence[Track]) -> list[Snapshot]:
        """Return a snapshot for each `enter`, `dwell` and `cross`.

        A `pending` track's crossing may be settled only once it has gone, so its last observed frame is kept.
        """
        ending = {event.track for event in events if event.type == "end"}
        by_track: dict[str, list[Snapshot]] = {}
        snapshots = []
        for event in events:
            if event.type in SNAPSHOT_EVENTS and event.type != "start" and event.track:  # see `update`
                if event.track not in by_track:
                    earlier = self._unsettled.get(event.track) if event.track in ending else None
                    by_track[event.track] = _render(earlier or frame.picture, subject_of(event))
                snapshots += [
                    replace(each, zone=event.zone, line=event.line) for each in by_track[event.track]
                ]
        self._unsettled = {
            track.id: frame.picture if track.is_observed else self._unsettled.get(track.id, frame.picture)
            for track in pending
        }
        return snapshots

    def take_due(self, now: float, ended: Sequence[Track]) -> list[Snapshot]:
        """Return the better views that have waited long enough, or whose track has ended."""
        due: list[Snapshot] = []
        for best in self._best.values():
            if best.unsent and (now - best.sent_at >= RESEND_SECONDS or best.track in ended):
                due += _render(*best.unsent)
                best.sent_at, best.unsent = now, None
        return due


def _detection_of(track: Track) -> Detection:
    return replace(track.detection, label=track.label, track=track.id)


def _render(picture: Picture, detection: Detection) -> list[Snapshot]:
    assert detection.track
    picture = pinned(picture)
    try:
        jpeg = boxed_jpeg(picture, detection)
        return [Snapshot(detection.track, detection.label, jpeg, masks=masks_on(picture).polygons)]
    except Exception:  # whatever it was, the event must not wait for its picture
        log.exception("track %s gets no snapshot", detection.track)
        return []
