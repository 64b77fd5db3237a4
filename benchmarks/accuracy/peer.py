"""The peer: supervision's ByteTrack and LineZone at their defaults, on every whole frame's detections."""

import av
import numpy as np
import supervision as sv

from benchmarks.accuracy.scores import crossing_error
from edgesight.cameras.sources.files import read_frames
from edgesight.inference.predictor import Predictor
from edgesight.pipeline.filters import Filters

LOWEST_SCORE = 0.1  # ByteTrack continues a track with detections down to this
ANCHORS = {"foot": sv.Position.BOTTOM_CENTER, "centre": sv.Position.CENTER}
SIDE = 1000  # boxes are given in thousandths of the frame


def score_peer(clip, config, scene, copy):
    """The figures that a scene of real footage has an answer for. It can't tell what arrived."""
    (camera,), ((name, settings),) = config.cameras.values(), config.models.items()
    with av.open(str(clip)) as video:
        tracker = sv.ByteTrack(frame_rate=round(video.streams.video[0].average_rate))
    lines = [
        sv.LineZone(
            *(sv.Point(x * SIDE, y * SIDE) for x, y in (line.start, line.end)), [ANCHORS[camera.anchor]]
        )
        for line in camera.lines.values()
    ]
    filters, ids, frames = Filters(camera, settings.threshold), set(), 0
    with Predictor(name, settings, config) as model:
        model.wait_ready()
        for _, frame in read_frames(clip):
            found = filters.grouped(model.predict(frame.picture, threshold=LOWEST_SCORE).detections)
            tracked = tracker.update_with_detections(
                _detections(f for f in found if f.label in filters.labels)
            )
            for line in lines:
                line.trigger(tracked)
            ids, frames = ids | set(tracked.tracker_id), frames + 1
    figures = {"inferences": frames}
    if scene.crossings:  # "out" is to the right of the line, as seen from its start
        figures["crossing_error"] = crossing_error(lines[0].out_count, lines[0].in_count, scene, copy)
    if scene.tracks is not None:
        figures["track_error"] = abs(len(ids) - scene.tracks)
    return figures


def _detections(found):
    rows = np.array([(*each.box, each.score) for each in found], float).reshape(-1, 5)
    return sv.Detections(rows[:, :4] * SIDE, confidence=rows[:, 4], class_id=np.zeros(len(rows), int))
