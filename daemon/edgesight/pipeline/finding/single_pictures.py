"""A detector's pipeline for pictures that have nothing to do with each other, as a trail camera's."""

import time

from edgesight.cameras.frame import Frame
from edgesight.pipeline.finding.detection import FILE_REFINE_TIMEOUT, DetectionPipeline, explain_unmatched
from edgesight.pipeline.finding.scheduler import WHOLE_FRAME_PLAN
from edgesight.values.geometry import WHOLE
from edgesight.values.results import Report


class SinglePicturePipeline(DetectionPipeline):
    """Each object in a picture gets its `start`, `enter`, `refine`, `leave` and `end` in one report."""

    def process(self, frame: Frame) -> Report:
        self._stage_began = time.perf_counter()
        found = self._detect(frame, WHOLE_FRAME_PLAN)
        self._end_stage("inference")

        tracks = self._tracker.confirm_all(found.observations, frame.position)
        self._events += self._rules.update(frame, 0.0, tracks, tracks)
        result = self._result(frame, found.results)
        snapshots = self._take_snapshots(frame, tracks, [])
        for track in tracks:  # in turn, so that a crowd can't overflow the second model's queue
            if self._refinement:
                self._refinement.update(frame, [track], [], 0.0)
            self._end(frame, [track], "gone", FILE_REFINE_TIMEOUT)
        self._reset()
        self._end_stage("tracking")
        return Report(
            frame=frame.index,
            position=frame.position,
            result=result,
            snapshots=tuple(snapshots),
            inferences=len(found.results),
            regions=(WHOLE,),
            dropped=(*found.dropped, *explain_unmatched(found.observations)),
            events=self._take_events(),
        )
