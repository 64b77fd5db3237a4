"""A detector's pipeline for pictures that have nothing to do with each other, as a trail camera's."""

import time

from edgesight.cameras.frame import Frame
from edgesight.geometry import WHOLE
from edgesight.pipeline.detection import FILE_REFINE_TIMEOUT, DetectionPipeline
from edgesight.pipeline.scheduler import WHOLE_FRAME_PLAN
from edgesight.results import Dropped, Report


class StillsPipeline(DetectionPipeline):
    """Each thing in a picture gets its `start`, `enter`, `refine`, `leave` and `end` in that one report."""

    def process(self, frame: Frame) -> Report:
        self._stage_began = time.perf_counter()
        found = self._detect(frame, WHOLE_FRAME_PLAN)
        self._end_stage("inference")

        tracks = self._tracker.confirm_at_once(found.observations, frame.position)
        self._events += self._rules.update(frame, 0.0, {track: track.first_box for track in tracks}, tracks)
        result = self._result(frame, found.results)
        snapshots = self._take_snapshots(frame, tracks, [])
        for track in tracks:  # in turn, so that a crowd can't overflow the second model's queue
            if self._refinement:
                self._refinement.update(frame, [track], [], 0.0)
            self._end(frame, [track], "gone", FILE_REFINE_TIMEOUT)
        self._reset()
        self._end_stage("tracking")
        wanted = [each for each in found.observations if each.is_wanted]
        return Report(
            frame=frame.index,
            position=frame.position,
            result=result,
            snapshots=tuple(snapshots),
            inferences=len(found.results),
            regions=(WHOLE,),
            dropped=(
                *found.dropped,
                *(
                    Dropped.of("min_score", o.detection)
                    for o in wanted
                    if not (o.is_confident or o.is_ignored)
                ),
                *(Dropped.of("ignore", o.detection) for o in wanted if o.is_confident and o.is_ignored),
            ),
            events=self._take_events(),
        )
