"""A detector's frames into tracks, events, counts and snapshots."""

from collections.abc import Mapping
from dataclasses import replace

from edgesight.cameras.frame import Frame
from edgesight.config.schema import CameraConfig
from edgesight.geometry import WHOLE, area
from edgesight.inference.predictor import Predictor
from edgesight.models.model import PixelFormat
from edgesight.reports import EndReason, Report
from edgesight.tracking.labels import LabelFilter
from edgesight.tracking.refine import Refinement
from edgesight.tracking.refiners import Refiner
from edgesight.tracking.scene import Scene
from edgesight.tracking.snapshots import Snapshots
from edgesight.tracking.stopwatch import Stopwatch
from edgesight.tracking.track import Track
from edgesight.tracking.tracker import Tracker


class ObjectAnalyser:
    def __init__(
        self,
        config: CameraConfig,
        predictor: Predictor,
        pixels: PixelFormat,
        threshold: float,
        refiners: Mapping[str, Refiner],
    ) -> None:
        self._config, self._predictor, self._threshold = config, predictor, threshold
        self._labels = LabelFilter(config.labels)
        self._tracker = Tracker(threshold)
        self._scene = Scene(config)
        self._snapshots = Snapshots()
        self._refinement = Refinement(config.refine, refiners)
        self._watch = Stopwatch("motion", "inference", "tracking")
        self.stage_seconds = self._watch.seconds
        self._frame: Frame | None = None

    def analyse(self, frame: Frame) -> Report:
        self._watch.start()
        result = self._predictor.predict(frame.picture, threshold=0.6 * self._threshold)
        self._watch.lap("inference")
        smallest, largest = self._config.min_area, self._config.max_area
        found = [
            d
            for d in result.detections or ()
            if d.label in self._labels and smallest <= area(d.box) <= largest
        ]
        started, ended = self._tracker.update(found, frame.position)
        report = self._tell(frame, started, ended, "gone")
        shown = [
            replace(t.sighting, box=t.box, zones=self._scene.zones_of(t), predicted=t.misses > 0)
            for t in sorted(self._tracker.tracks, key=lambda t: -t.score)
            if t.misses < (3 if t.name else 1)
        ]
        result = replace(
            result, frame=frame.index, time=frame.time, position=frame.position, detections=tuple(shown)
        )
        self._watch.lap("tracking")
        return replace(report, result=result, regions=(WHOLE,))

    def finish(self, reason: EndReason) -> Report:
        ended = [track for track in self._tracker.tracks if track.name]
        self._tracker.tracks = []
        report = self._tell(self._frame, [], ended, reason) if self._frame else Report()
        return replace(report, counts={})

    def _tell(self, frame: Frame, started: list[Track], ended: list[Track], reason: EndReason) -> Report:
        interval = frame.position - (self._frame or frame).position
        self._frame = frame
        events = []
        snapshots = self._snapshots.take_due(frame.position, ended)
        for track in started:
            events += self._scene.start(track, frame)
            self._refinement.start(track)
            if self._config.snapshots:
                snapshots.append(self._snapshots.start(track, frame))
        for track in self._tracker.tracks:
            if track.name and not track.misses:
                events += self._scene.follow(track, frame, interval)
                self._snapshots.follow(track, frame)
        events += self._refinement.follow(frame, ended, 30 if reason == "finished" else 0)
        for track in ended:
            events += self._scene.end(track, frame, reason)
        counts = self._scene.counts() if events else None
        return Report(snapshots=tuple(snapshots), events=tuple(events), counts=counts)
