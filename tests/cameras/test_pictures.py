import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgesight.cameras.frame import BrokenFrame, Colours, RgbPicture, YuvPicture, cut, scaled, turned
from edgesight.cameras.picture_formats import JpegPicture
from tests.cameras.watching import encoded

NOISE = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
SMOOTH = cv2.resize(NOISE[:4, :6], (480, 320))
FLIPS = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (0, 1)}


def windows(steps):
    span = st.lists(st.integers(0, steps), min_size=2, max_size=2, unique=True).map(sorted)
    return st.builds(lambda x, y: (x[0] / steps, y[0] / steps, x[1] / steps, y[1] / steps), span, span)


def as_yuv(rgb):
    height, width = rgb.shape[:2]
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return YuvPicture(planes[:height], list(planes[height:].reshape(2, height // 2, width // 2)), Colours())


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second)


@given(windows(16), st.tuples(st.integers(1, 300), st.integers(1, 300)))
def test_shrinking_planes_first_gives_what_converting_first_would(window, size):
    error = difference(as_yuv(SMOOTH).rgb(size, window), RgbPicture(SMOOTH).rgb(size, window))
    assert error.mean() < (2.5 if size[0] * size[1] >= 16 else 4)  # a few pixels don't average out


@given(st.integers(0, 40), st.integers(0, 24))
def test_an_enlarged_crop_keeps_each_colour_on_its_own_pixel(left, top):
    picture = as_yuv(NOISE)
    window = (left / 48, top / 32, (left + 7) / 48, (top + 7) / 32)
    crop = picture.rgb((70, 70), window)
    # Only the rim may differ: there, colour can't be blended with what lies outside the crop.
    assert difference(crop, RgbPicture(picture.rgb()).rgb((70, 70), window))[15:-15, 15:-15].max() <= 1


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 2, 4]), windows(9))
def test_any_size_and_subsampling_gives_whole_crops(width, height, step, window):
    luma = NOISE[:height, :width, 0]
    picture = YuvPicture(luma, [luma[::step, ::step].copy()] * 2, Colours())
    assert picture.rgb(window=window).shape[1::-1] == picture.size_of(window)


def test_luma_has_one_scale_whatever_the_format():
    assert difference(as_yuv(SMOOTH).luma((60, 40)), RgbPicture(SMOOTH).luma((60, 40))).max() <= 2


@given(st.tuples(*[st.floats(-0.5, 1.5)] * 4))
def test_any_window_gives_at_least_a_pixel(window):
    for picture in (RgbPicture(SMOOTH), as_yuv(SMOOTH), turned(as_yuv(SMOOTH), 90)):
        width, height = picture.size_of(window)
        assert picture.rgb(window=window).shape == (height, width, 3)
        assert min(width, height) >= 1


@pytest.mark.parametrize("rotate", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", FLIPS)
def test_turning_last_gives_what_turning_first_would(rotate, flip):
    expected = np.ascontiguousarray(np.flip(np.rot90(NOISE, -rotate // 90), FLIPS[flip]))
    picture = turned(RgbPicture(NOISE), rotate, flip)
    window = (0.125, 0.25, 0.5, 0.9375)
    assert (picture.height, picture.width) == expected.shape[:2]
    assert np.array_equal(picture.rgb(window=window), cut(expected, window))
    assert difference(picture.rgb((9, 5), window), RgbPicture(expected).rgb((9, 5), window)).max() <= 1
    assert difference(picture.luma((8, 4)), RgbPicture(expected).luma((8, 4))).max() <= 1


@pytest.mark.parametrize(
    ("width", "height", "shape"), [(24, None, (16, 24)), (None, 16, (16, 24)), (20, 30, (30, 20))]
)
def test_one_side_keeps_the_shape_and_two_stretch(width, height, shape):
    picture = scaled(RgbPicture(NOISE), width, height)
    assert (picture.height, picture.width) == picture.rgb().shape[:2] == shape


def test_a_jpeg_decoded_small_still_gives_every_pixel_of_a_crop():
    content = io.BytesIO()
    Image.fromarray(np.tile(NOISE, (25, 27, 1))[:799, :1283]).save(content, "JPEG")
    whole = np.asarray(Image.open(content))
    picture = JpegPicture(content.getvalue())
    window = (0.5, 0.5, 0.6, 0.7)
    assert (picture.width, picture.height) == (1283, 799)
    assert abs(picture.rgb((300, 300)).mean() - whole.mean()) < 2
    assert np.array_equal(picture.rgb(window=window), cut(whole, window))


@given(st.integers(0, len(encoded()) - 8))
def test_a_jpeg_cut_anywhere_is_broken(length):
    with pytest.raises(BrokenFrame):
        JpegPicture(encoded()[:length])
