"""Puts what tracks did on a frame into a report, in the order that subscribers rely on."""

from collections.abc import Mapping, Sequence

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.reports import EndReason, Event, Report
from edgesight.tracking.refine import Refinement
from edgesight.tracking.refiners import Refiner
from edgesight.tracking.scene import Scene
from edgesight.tracking.snapshots import Snapshots
from edgesight.tracking.track import Track

# Seconds to wait for a second model's answers about a track that ends.
PATIENCE_OF_A_FILE = 30.0
PATIENCE_AT_A_STOP = 0.3


class Narrator:
    def __init__(self, config: CameraConfig, refiners: Mapping[str, Refiner]) -> None:
        self.scene = Scene(config)
        self._config = config
        self._snapshots = Snapshots()
        self._refinement = Refinement(config.refine, refiners)
        self._frame: Frame | None = None

    def interval_to(self, frame: Frame) -> float:
        return frame.position - self._frame.position if self._frame else 0.0

    def tell(
        self, frame: Frame, started: Sequence[Track], tracks: Sequence[Track], ended: Sequence[Track]
    ) -> Report:
        interval, self._frame = self.interval_to(frame), frame
        snapshots = self._snapshots.take_due(frame.position, ended)
        events: list[Event] = []
        for track in started:
            events += self.scene.start(track, frame)
            self._refinement.start(track)
            if self._config.snapshots:
                snapshots.append(self._snapshots.start(track, frame))
        for track in tracks:
            if track.name and track.seen_at == frame.position:
                events += self.scene.follow(track, frame, interval)
                self._snapshots.follow(track, frame)
        events += self._end(frame, ended, "gone", 0.0 if self._config.realtime else PATIENCE_OF_A_FILE)
        counts = self.scene.counts() if events else None
        return Report(snapshots=tuple(snapshots), events=tuple(events), counts=counts)

    def finish(self, ended: Sequence[Track], reason: EndReason) -> Report:
        frame, self._frame = self._frame, None
        if frame is None:
            return Report(counts={})
        events = self._end(
            frame, ended, reason, PATIENCE_OF_A_FILE if reason == "finished" else PATIENCE_AT_A_STOP
        )
        return Report(
            snapshots=tuple(self._snapshots.take_due(frame.position, ended)), events=tuple(events), counts={}
        )

    def _end(self, frame: Frame, ended: Sequence[Track], reason: EndReason, patience: float) -> list[Event]:
        events = self._refinement.follow(frame, ended, patience)
        return events + [event for track in ended for event in self.scene.end(track, frame, reason)]
