"""Real models, pictures and clips, by pinned download or from EDGESIGHT_MIRROR."""

import functools
import tomllib
from pathlib import Path

import cv2
import pytest

from edgesight.errors import Unavailable
from edgesight.plumbing import downloads

SSD = "ssd_mobilenet_v1_coco_metadata.tflite"
YOLOX = "yolox_nano_416.tflite"
BIRDS = "mobilenet_v2_1.0_224_inat_bird_quant.tflite"

_FILES = [
    (name, origin, file)
    for origin in tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["origin"]
    for name, file in origin["files"].items()
]
PINS = {
    name: downloads.from_github(name, origin["repository"], origin["commit"], file["path"], file["sha256"])
    for name, origin, file in _FILES
    if "path" in file
}
ENCODED = {
    name: downloads.Download(name, name, file["sha256"]) for name, _, file in _FILES if "frames" in file
}
CLIPS = [name for name in PINS | ENCODED if name.endswith((".mp4", ".avi"))]


@functools.cache
def _fetched(name):
    if name in ENCODED:
        return downloads.find(ENCODED[name]) or Unavailable(f"no {name} under EDGESIGHT_MIRROR")
    try:
        return downloads.fetch(PINS[name])
    except Unavailable as error:
        return error


def sample(name):
    """The path of a file that samples.toml names. Skips the test if it can't be had."""
    found = _fetched(name)
    if isinstance(found, Unavailable):
        pytest.skip(str(found))
    return found


def sample_rgb(name):
    return cv2.cvtColor(cv2.imread(str(sample(name))), cv2.COLOR_BGR2RGB)


def coco64():
    """64 COCO val2017 pictures with annotations.json. They have no pinned download."""
    mirror = downloads.mirror_folder()
    if mirror is None or not (mirror / "coco64").is_dir():
        pytest.skip("no coco64 folder under EDGESIGHT_MIRROR")
    return mirror / "coco64"
