"""Pictures as odd cameras write them: JPEGs with no end marker, and more than eight bits a sample."""

import io
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgesight.cameras.frame import BrokenFrame
from edgesight.cameras.picture_formats import JpegPicture, decode_still

RAMP = np.linspace(0, 1, 64 * 48).reshape(48, 64)


def saved(pixels, kind, **options):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **options)
    return content.getvalue()


@st.composite
def jpegs(draw):
    size = draw(st.integers(64, 200)), draw(st.integers(64, 200))
    grain = np.random.default_rng(draw(st.integers(0, 99))).integers(0, draw(st.integers(1, 255)), (*size, 3))
    options = {"quality": draw(st.integers(20, 95)), "subsampling": draw(st.integers(0, 2))}
    return saved(grain.astype(np.uint8), "JPEG", **options)


@pytest.mark.parametrize("decode", [decode_still, JpegPicture])
@given(content=jpegs(), tail=st.sampled_from([b"", bytes(300), b"\r\n", b"\xff\xd9dhav\x01"]))
def test_a_whole_jpeg_needs_no_end_marker(decode, content, tail):
    assert np.array_equal(decode(content[:-2] + tail).rgb(), decode(content).rgb())


@pytest.mark.parametrize("decode", [decode_still, JpegPicture])
@given(content=jpegs(), missing=st.integers(5, 60) | st.integers(5, 100_000))
def test_a_jpeg_that_lacks_pixels_is_refused(decode, content, missing):
    with suppress(BrokenFrame):
        pixels = decode(content[:-missing]).rgb()
        assert missing <= 60 and np.array_equal(pixels, decode(content).rgb())  # it lacked none after all


@pytest.mark.parametrize(
    ("kind", "samples"),
    [
        ("TIFF", (RAMP * 400 + 7800).astype(np.uint16)),
        ("TIFF", (RAMP * 4095).astype(">u2")),
        ("TIFF", (RAMP * 65535).astype(np.uint16)),
        ("TIFF", (RAMP * 9e5 - 4e5).astype(np.int32)),
        ("TIFF", RAMP.astype(np.float32)),
        ("TIFF", (RAMP * 12 - 3).astype(np.float32)),
        ("PNG", (RAMP * 1023).astype(np.uint16)),
    ],
    ids=["thermal", "12 bits", "16 bits", "32 bits", "fractions", "degrees", "10 bits"],
)
def test_deep_grey_is_stretched_to_its_range(kind, samples):
    assert np.abs(decode_still(saved(samples, kind)).rgb()[..., 1] - RAMP * 255).max() <= 1.5


@pytest.mark.parametrize("suffix", [".tiff", ".png"])
def test_deep_colour_is_stretched_too(suffix):
    rgb = np.dstack([RAMP, 1 - RAMP, RAMP / 2])
    content = cv2.imencode(suffix, (rgb[..., ::-1] * 1000).astype(np.uint16))[1].tobytes()
    assert np.abs(decode_still(content).rgb() - rgb * 255).max() <= 1.5


def test_dead_pixels_and_gaps_do_not_set_the_range():
    samples = (RAMP * 10 + 290).astype(np.float32)
    samples[0, :4] = 0, 1e9, np.nan, np.inf
    assert np.abs(decode_still(saved(samples, "TIFF")).rgb()[1:, :, 0] - RAMP[1:] * 255).max() <= 2


def test_float_colour_is_refused_by_name():
    with pytest.raises(BrokenFrame, match="float colour"):
        decode_still(cv2.imencode(".tiff", np.dstack([RAMP] * 3).astype(np.float32))[1].tobytes())
