"""The demo's model and source: the real ones if they can be had, else ones that are made on the spot."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgesight import downloads
from edgesight.config.schema import ModelConfig
from edgesight.errors import Unavailable
from edgesight.models.catalogue import DEFAULT_DETECTOR
from edgesight.models.twins import catalogue_files
from edgesight.vision.drawing import encode_jpeg

Table = dict[str, Any]

# By Intel, under CC BY 4.0.
SAMPLE_CLIP = downloads.from_github(
    "one_by_one.mp4",
    "intel-iot-devkit/sample-videos",
    "57978890822836f2b4743852f04f62fc511757e4",
    "one-by-one-person-detection.mp4",
    "a5964aa259099a482a8b360ffc2c57b5a30f84d5919236a4dad01f8e929ac07c",
)
MARKINGS = {
    "zones": {"right": {"polygon": [[0.55, 0.3], [1, 0.3], [1, 1], [0.55, 1]]}},
    "lines": {"middle": {"start": [0.5, 1], "end": [0.5, 0]}},
}


def set_stage(folder: Path, source: str | None, say: Callable[[str], None]) -> Table:
    """The config's `models` and `cameras` tables."""
    camera: Table = {"source": source}
    try:
        catalogue_files(ModelConfig(name=DEFAULT_DETECTOR))
        models: Table = {DEFAULT_DETECTOR: {}}
        if not source:
            camera = {"source": str(downloads.fetch(SAMPLE_CLIP)), "loop": True, "labels": ["person"]}
    except Unavailable:
        from edgesight.graph.networks import self_test

        subject = "your source" if source else "a generated scene"
        say(f"No download is reachable, so a self-test detector looks for red, green and blue in {subject}.")
        models = {"self-test": {"path": str(self_test.write_detector(folder / "self-test.tflite"))}}
        if not source:
            camera = {"source": str(_write_scene(folder / "scene")), "loop": True, "fps": 10}
    return {"models": models, "cameras": {"camera": camera | MARKINGS}}


def _write_scene(folder: Path) -> Path:
    from edgesight.graph.networks.self_test import CYCLE_FRAMES, scene_frames

    folder.mkdir()
    # The second cycle, since only that one joins up with itself.
    for index, pixels in enumerate(scene_frames(2 * CYCLE_FRAMES)):
        if index >= CYCLE_FRAMES:
            (folder / f"{index}.jpg").write_bytes(encode_jpeg(pixels))
    return folder
