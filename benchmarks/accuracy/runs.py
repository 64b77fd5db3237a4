"""One replay of one copy of a scene, and its figures."""

from typing import NamedTuple

from benchmarks.accuracy.copies import CLEAN, Copy, copy_of
from benchmarks.accuracy.scenes import SCENES
from benchmarks.accuracy.scores import score
from edgesight.config.schema import CameraConfig, Config, LineConfig, ModelConfig
from edgesight.pipeline.pipeline import DEFAULTS
from edgesight.pipeline.replay import Replay
from tests.support.samples import SSD, sample

MODELS = {"ssd": SSD, "yolox": "yolox-nano", "yolov8n": "yolov8n_416_int8.tflite"}  # samples, or catalogue


class Run(NamedTuple):
    """What is replayed, and how."""

    scene: str
    model: str = "ssd"
    fps: float = 0
    copy: Copy = CLEAN

    def config(self):
        """The defaults, but for what the scene asks. One named backend makes runs repeat exactly."""
        scene, name = SCENES[self.scene], MODELS[self.model]
        origin = {"path": sample(name)} if name.endswith(".tflite") else {"name": name}
        lines = {"middle": LineConfig(start=scene.line[0], end=scene.line[1])} if scene.line else {}
        camera = CameraConfig(
            source="", model=self.model, fps=self.fps, labels=scene.labels, lines=lines, snapshots=False
        )
        model = ModelConfig(**origin, backends=("xnnpack",), threads=1)
        return Config(models={self.model: model}, cameras={"camera": camera})

    def measure(self, folder, parameters=DEFAULTS):
        """The figures, by name. Copies are kept in `folder`."""
        scene = SCENES[self.scene]
        clip = copy_of(scene.clip, self.copy, folder, empty=scene.is_empty)
        reports = [report for _, report in Replay(clip, self.config(), parameters=parameters).reports()]
        return score(scene, self.copy, reports, scene.boxes and sample(scene.boxes))
