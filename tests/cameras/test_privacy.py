"""Nothing that a masked picture gives out depends on what lies under its masks."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgesight.cameras.frame import Colours, RgbPicture, YuvPicture, scaled, turned
from edgesight.cameras.privacy import (
    ORIENTATIONS,
    Gate,
    MaskedPicture,
    Masks,
    Orientation,
    cut_out,
    masks_on,
    pinned,
)

WIDTH, HEIGHT = 96, 64
LEFT = ((0, 0), (0.25, 0), (0.25, 1), (0, 1))
UPRIGHT = Orientation()
fractions = st.floats(0, 1)
sides = st.integers(1, 300)
spans = st.tuples(fractions, fractions).map(sorted)


def picture_with(level, box, kind):
    """Grey, but for the pixels (or the 2 x 2 blocks of colour) that lie wholly in the box."""

    def plane(width, height):
        pixels = np.full((height, width), 128, np.uint8)
        x0, y0, x1, y1 = np.multiply(box, (width, height) * 2)
        pixels[int(np.ceil(y0)) : int(y1), int(np.ceil(x0)) : int(x1)] = level
        return pixels

    if kind == "rgb":
        return RgbPicture(cv2.merge([plane(WIDTH, HEIGHT)] * 3))
    return YuvPicture(plane(WIDTH, HEIGHT), [plane(WIDTH // 2, HEIGHT // 2)] * 2, Colours())


@given(
    spans,
    spans,
    spans,
    spans,
    sides,
    sides,
    st.sampled_from(["rgb", "yuv"]),
    st.sampled_from([None, 40, 400]),
)
def test_no_crop_at_any_size_shows_anything_of_it(
    across, down, window_x, window_y, width, height, kind, scale
):
    (x0, x1), (y0, y1) = across, down
    window = window_x[0], window_y[0], window_x[1], window_y[1]
    mask = (1 - y1, x0), (1 - y0, x0), (1 - y0, x1), (1 - y1, x1)  # once it is turned
    dark, bright = (
        MaskedPicture(
            turned(scaled(picture_with(level, (x0, y0, x1, y1), kind), scale, None), 90),
            Masks((mask,)),
            (HEIGHT, WIDTH),
        )
        for level in (0, 255)
    )
    assert np.array_equal(dark.rgb((width, height), window), bright.rgb((width, height), window))
    assert np.array_equal(dark.rgb(None, window), bright.rgb(None, window))
    assert np.array_equal(dark.luma((width, height)), bright.luma((width, height)))


def test_the_rest_is_left_as_it_is_and_so_is_the_original():
    original = picture_with(255, (0, 0, 0.25, 1), "rgb")
    pixels = MaskedPicture(original, Masks((LEFT,)), (WIDTH, HEIGHT)).rgb()
    assert (pixels[:, :24].max(), pixels[:, 30:].min(), original.rgb()[:, :24].min()) == (0, 128, 255)


@given(spans, spans, spans, spans, sides, sides, *[st.sampled_from(ORIENTATIONS)] * 2)
def test_a_mask_that_comes_later_covers_a_held_frame_and_its_cut_outs_however_the_camera_is_turned(
    across, down, window_x, window_y, width, height, before, after
):
    (x0, x1), (y0, y1) = across, down
    window = window_x[0], window_y[0], window_x[1], window_y[1]
    gate, held = Gate(Masks((), before)), []
    for level in (0, 255):
        picture = turned(picture_with(level, (x0, y0, x1, y1), "yuv"), *before)
        frame = gate.admit(picture, before, (picture.width, picture.height))
        held.append((frame, cut_out(frame, (width, height), window)))
    gate.masks = Masks((tuple(map(after.from_sensor, [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])),), after)
    for dark, bright in zip(*held, strict=True):
        assert np.array_equal(dark.rgb(), bright.rgb())


def test_a_frame_keeps_the_masks_that_it_was_taken_under_and_is_pinned_anew_only_when_they_change():
    gate = Gate(Masks((LEFT,), UPRIGHT))
    frame = gate.admit(picture_with(255, (0, 0, 1, 1), "rgb"), UPRIGHT, (WIDTH, HEIGHT))
    first, right = pinned(frame), ((0.75, 0), (1, 0), (1, 1), (0.75, 1))
    assert pinned(frame) is first
    gate.masks = Masks((right,), UPRIGHT)
    assert (masks_on(first).polygons, masks_on(pinned(frame)).polygons) == ((LEFT,), (LEFT, right))
    assert frame.rgb()[30, [5, 48, 90], 0].tolist() == [0, 255, 0]


def test_a_mask_also_stays_in_place_for_a_camera_that_was_turned_together_with_its_config():
    gate = Gate(Masks((), UPRIGHT))
    frame = gate.admit(picture_with(255, (0, 0, 1, 1), "rgb"), UPRIGHT, (WIDTH, HEIGHT))
    gate.masks = Masks((LEFT,), Orientation(180))
    assert frame.rgb()[30, [5, 48, 90], 0].tolist() == [0, 255, 0]
