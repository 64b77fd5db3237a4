"""What a user would carry to a board with no internet, and the answer that it must give."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

from tests.support.answers import cats_and_a_dog
from tests.support.samples import SSD, sample
from tests.support.system import ROOT

CLONED = [
    "daemon",
    "docs",
    "scripts",
    "systemd",
    "udev",
    "pyproject.toml",
    "constraints.txt",
    "README.md",
    "LICENSE",
]
PICTURE, CLIP = "cats_and_dogs.jpg", "one_by_one.mp4"
SMALL_CLASSIFIER, BURGER = "mobilenet_v1_0.25_224_float_metadata.tflite", "burger.jpg"


def pack(folder):
    """Fill `folder` with clone/ and mirror/."""
    (folder / "clone").mkdir(parents=True)
    subprocess.run(["cp", "-a", *CLONED, folder / "clone"], cwd=ROOT, check=True)
    (folder / "mirror").mkdir()
    for name in [SSD, PICTURE, CLIP, SMALL_CLASSIFIER, BURGER]:
        shutil.copyfile(sample(name), folder / "mirror" / name)


def download_wheels(folder, board_description):
    (folder / "board.json").write_text(board_description)
    command = [ROOT / "scripts/install", "--download", folder / "wheels", "--board", folder / "board.json"]
    subprocess.run(command, env=os.environ | {"EDGESIGHT_PYTHON": sys.executable}, check=True)


def assert_sees_the_animals(result):
    detections = [SimpleNamespace(**each) for each in result["detections"]]
    cats_and_a_dog(SimpleNamespace(**result | {"detections": detections}))
