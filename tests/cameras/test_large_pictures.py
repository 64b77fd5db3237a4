"""Pictures past the limit for a frame are decoded smaller."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from edgesight.cameras.frame import TooLarge
from edgesight.cameras.picture_formats import decode_still
from tests.cameras.watching import BLUE, RED, encoded, is_colour


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"kind": "PNG", "compress_level": 1}],
    ids=["jpeg", "progressive", "png"],
)
def test_20_megapixels_come_at_half_size(options):
    picture = decode_still(encoded(RED, (5184, 3888), **options))
    assert (picture.width, picture.height) == (2592, 1944) and is_colour(picture, RED)


def test_a_large_jpeg_with_a_preview_or_no_end_marker():
    image, content = Image.new("RGB", (5184, 3888), BLUE), io.BytesIO()
    image.save(content, "MPO", save_all=True, append_images=[image.resize((64, 48))])
    for each in (content.getvalue(), encoded(BLUE, (5184, 3888))[:-2]):
        assert is_colour(picture := decode_still(each), BLUE) and picture.width == 2592


@pytest.mark.slow
def test_108_megapixels_need_little_memory(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded(90, (12000, 9000), mode="L"))  # 432 MB as Pillow's RGB
    script = """
import pathlib, sys
from edgesight.cameras import picture_formats
from edgesight.cameras.sources.files import read_picture
def peak(): return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024
before, picture = peak(), read_picture(pathlib.Path(sys.argv[1]))
print(picture.width, picture.height, peak() - before)
"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, env=env)
    assert run.stderr == ""
    width, height, megabytes = map(int, run.stdout.split())
    assert (width, height) == (3000, 2250) and megabytes < 100


@pytest.mark.parametrize("options", [{"progressive": True}, {"kind": "PNG", "compress_level": 1}])
def test_what_must_be_decoded_whole_has_a_lower_limit(options):
    with pytest.raises(TooLarge, match="8000x6000 is over the limit of 37,000,000 pixels"):
        decode_still(encoded(90, (8000, 6000), mode="L", **options))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_turned_as_pillow_turns_it(kind, orientation):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8))
    exif, content = image.getexif(), io.BytesIO()
    exif[0x0112] = orientation
    image.save(content, kind, exif=exif)
    assert np.array_equal(decode_still(content.getvalue()).rgb(), np.asarray(ImageOps.exif_transpose(image)))
