"""One replay of one copy of a scene, and its figures."""

from dataclasses import astuple
from typing import NamedTuple

from benchmarks.accuracy.copies import CLEAN, Copy, copy_of
from benchmarks.accuracy.scenes import FOOTAGE, SCENES
from benchmarks.accuracy.scores import score
from edgesight.config.schema import CameraConfig, Config, LineConfig, ModelConfig
from edgesight.pipeline.pipeline import DEFAULTS
from edgesight.pipeline.replay import Replay
from edgesight.values.results import UNKNOWN, to_plain
from tests.support.samples import SSD, sample

MODELS = {"ssd": SSD, "yolox": "yolox-nano", "yolov8n": "yolov8n_416_int8.tflite"}  # samples, or catalogue
VARYING = ("id", "time", "since")  # of an event, from run to run


# With edgesight's settings; with every whole frame; and with the same detections in another tracker.
METHODS = DEFAULT, WHOLE_FRAMES, PEER = "default", "whole-frames", "bytetrack"


class Run(NamedTuple):
    """What is replayed, and how."""

    scene: str
    model: str = "ssd"
    method: str = DEFAULT
    copy: Copy = CLEAN

    def config(self):
        """The defaults, but for what the scene asks. One named backend makes runs repeat exactly."""
        scene, name = SCENES[self.scene], MODELS[self.model]
        origin = {"path": sample(name)} if name.endswith(".tflite") else {"name": name}
        keys = {"fps": scene.fps} if self.method == DEFAULT else {"fps": 0, "motion": False}
        labels = tuple(label for label in scene.labels if label != UNKNOWN or self.method == DEFAULT)
        if self.scene in FOOTAGE and "car" in labels:
            keys["groups"], labels = {"vehicle": labels}, ("vehicle",)
        if scene.line:
            start, end = scene.line
            if self.copy.mirrored and start[0] == end[0]:
                start, end = (1 - start[0], start[1]), (1 - end[0], end[1])
            keys["lines"] = {"middle": LineConfig(start=start, end=end)}
        camera = CameraConfig(
            source="", model=self.model, labels=labels, anchor=scene.anchor, snapshots=False, **keys
        )
        model = ModelConfig(**origin, backends=("xnnpack",), threads=1)
        return Config(models={self.model: model}, cameras={"camera": camera})

    def measure(self, folder, parameters=DEFAULTS, events=None):
        """The figures, by name. Copies are kept in `folder`, and any file of events goes in `events`."""
        scene = SCENES[self.scene]
        clip = copy_of(scene.clip, self.copy, folder, empty=scene.is_empty)
        if self.method == PEER:
            from benchmarks.accuracy.peer import score_peer

            return score_peer(clip, self.config(), scene, self.copy)
        reports = [
            report for _, report in Replay(clip, self.config(), seed=0, parameters=parameters).reports()
        ]
        if events:
            lines = (
                f"{to_plain(event) | dict.fromkeys(VARYING)}\n" for each in reports for event in each.events
            )
            (
                events
                / f"{self.scene} {self.model} {self.method} {' '.join(map(str, astuple(self.copy)))}.txt"
            ).write_text("".join(lines))
        return score(scene, self.copy, reports, scene.boxes and sample(scene.boxes))
