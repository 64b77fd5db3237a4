import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.accuracy.copies import Copy, alter
from edgesight.cameras.frame import Frame, RgbPicture, cut
from edgesight.pipeline.finding.motion import GRID, MotionDetector, MotionParameters, _spread
from edgesight.pipeline.finding.reference_frames import ReferenceFrames, ReferenceParameters
from edgesight.pipeline.finding.scheduler import SchedulerParameters
from edgesight.values.geometry import area, grown, iou
from tests.pipeline.stage import backdrop
from tests.support.samples import sample_rgb

SPOT = (0.6, 0.6, 0.64, 0.75)


@pytest.fixture(scope="module")
def scene():
    return cv2.resize(sample_rgb("cats_and_dogs.jpg"), (640, 360))


def with_spot(pixels, box=SPOT, levels=60):
    pixels = pixels.copy()
    part = cut(pixels, box)
    part[:] = np.where(part > 128, part - levels, part + levels)
    return pixels


def noisy(pixels, sigma, seed):
    noise = np.random.default_rng(seed).normal(0, sigma, (*pixels.shape[:2], 1))
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def exposed(pixels, gain, offset=0):
    return cv2.addWeighted(pixels, gain, pixels, 0, offset)


def after(first, *others, masks=(), sensitivity=0.5, moving=()):
    """A detector that has been shown these frames, five a second."""
    motion = MotionDetector(masks, sensitivity, MotionParameters())
    for number, pixels in enumerate((first, *others)):
        if number:
            motion.learn(moving)
        motion.update(RgbPicture(pixels), number / 5)
    return motion


@pytest.mark.parametrize("sigma", [2, 5, 10, 20])
def test_noise_is_not_motion_and_hides_none(scene, sigma):
    first = noisy(scene, sigma, 0)
    assert not any(after(first, noisy(scene, sigma, seed)).blobs() for seed in range(1, 6))
    (blob,) = after(first, noisy(with_spot(scene), sigma, 1)).blobs()
    assert iou(blob, SPOT) > 0.3


@pytest.mark.parametrize(("gain", "offset"), [(0.6, 0), (0.9, 0), (1.3, 0), (1, 30), (1, -25), (0.8, 20)])
def test_a_change_of_exposure_is_not_motion_and_hides_none(scene, gain, offset):
    scene = exposed(scene, 0.7, 26)  # a highlight that has clipped can't be worked back
    assert after(scene, exposed(scene, gain, offset)).blobs() == []
    assert len(after(scene, exposed(with_spot(scene), gain, offset)).blobs()) == 1


def test_dusk_is_not_motion(scene):
    assert after(scene, *(exposed(scene, gain) for gain in np.linspace(1, 0.3, 200))).blobs() == []


def test_motion_shows_in_the_dark(scene):
    assert len(after(exposed(scene, 0.2), exposed(with_spot(scene), 0.2)).blobs()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("effect", ["rain", "snow", "shaken"])
def test_weather_leaves_only_specks_and_hides_no_motion(scene, effect):
    frames = [alter(scene, Copy(effect), frame) for frame in range(50)]
    specks = [blob for end in range(41, 51) for blob in after(*frames[:end]).blobs()]
    assert len(specks) < 20 and all(area(blob) < SchedulerParameters.tiny_share for blob in specks)
    person = (0.6, 0.5, 0.65, 0.75)
    blobs = after(*frames, alter(with_spot(scene, person, levels=90), Copy(effect), 50)).blobs()
    assert iou(blobs[0], person) > 0.3


def test_the_shift_of_a_shaken_picture_is_measured():
    scene = backdrop((640, 360))
    scene = exposed(scene, 4, -360)
    motion = after(scene, np.roll(scene, (-3, 4), axis=(0, 1)))
    assert np.multiply(motion.shift, (640, 360)) == pytest.approx((4, -3), abs=1.6)  # half a small pixel
    assert after(scene, with_spot(scene)).shift == (0, 0)


def test_a_white_car_that_darkens_a_plain_scene_is_no_new_scene():
    road = noisy(np.full((360, 640, 3), 110, np.uint8), 3, 0)
    first, second = road.copy(), exposed(road, 0.8)
    cut(first, (0.2, 0.0, 0.4, 0.4))[:] = cut(second, (0.2, 0.4, 0.4, 0.9))[:] = 250
    assert not after(first, second).is_new_scene


def test_what_has_stood_for_a_while_becomes_background_unless_it_is_a_moving_track(scene):
    frames = [with_spot(scene)] * 20
    assert len(after(scene, *frames[:4]).blobs()) == 1
    assert after(scene, *frames).blobs() == []
    assert len(after(scene, *frames, moving=[grown(SPOT, 0.5)]).blobs()) == 1


def test_a_blob_is_the_whole_of_a_plain_thing_and_not_its_edges_or_its_trail(scene):
    boxes = [(x, 0.3, x + 0.2, 0.6) for x in np.linspace(0.1, 0.2, 5)]
    frames = [scene.copy() for _ in boxes]
    for pixels, box in zip(frames, boxes, strict=True):
        cut(pixels, box)[:] = 255
    assert iou(after(scene, *frames).blobs()[0], boxes[-1]) > 0.8


def test_a_place_that_always_flickers_stops_being_motion(scene):
    levels = np.random.default_rng(0).integers(0, 30, 100).tolist()
    frames = [with_spot(scene, levels=each) for each in (25, *levels)]
    assert after(scene, *frames[:1]).blobs()
    assert not any(after(scene, *frames[:end]).blobs() for end in range(95, 100))


def test_a_mask_hides_motion_only_under_it(scene):
    right_half = ((0.5, 0.0), (1.0, 0.0), (1.0, 1.0), (0.5, 1.0))
    assert after(scene, with_spot(scene), masks=[right_half]).blobs() == []
    assert len(after(scene, with_spot(scene, (0.2, 0.2, 0.3, 0.4)), masks=[right_half]).blobs()) == 1


def test_sensitivity_decides_about_a_faint_change(scene):
    faint = with_spot(scene, levels=9)
    assert after(scene, faint).blobs() == []
    assert after(scene, faint, sensitivity=1).blobs()


def test_another_picture_or_size_is_a_new_scene(scene):
    assert after(scene, cv2.resize(sample_rgb("parrot.jpg"), (640, 360))).is_new_scene
    assert after(scene, scene[:200]).is_new_scene
    assert not after(scene, with_spot(scene, (0.1, 0.1, 0.4, 0.9))).is_new_scene
    assert not after(scene, exposed(scene, 0.5)).is_new_scene


@pytest.mark.parametrize("shape", [(1, 1), (2, 4000), (4000, 2)])
def test_frames_of_any_shape_pass(shape):
    black, white = np.zeros((*shape, 3), np.uint8), np.full((*shape, 3), 255, np.uint8)
    assert after(black, white).blobs()


def test_a_place_is_familiar_once_it_has_looked_the_same_for_two_memories(scene):
    references, familiar, changed = ReferenceFrames(ReferenceParameters()), [], with_spot(scene, levels=120)
    for number, pixels in enumerate((scene, changed, changed)):
        references.update(Frame(RgbPicture(pixels), number, 0.0, number * 30.0), None)
        familiar.append(
            (references.matches_background(SPOT), references.matches_background((0.1, 0.1, 0.5, 0.5)))
        )
    assert familiar == [(True, True), (False, True), (True, True)]


def test_a_place_is_familiar_in_other_light(scene):
    references = ReferenceFrames(ReferenceParameters())
    for number, pixels in enumerate((scene, exposed(scene, 0.4))):
        references.update(Frame(RgbPicture(pixels), number, 0.0, float(number)), None)
    assert references.matches_background((0.3, 0.3, 0.6, 0.7))


@given(st.integers(8, 200), st.integers(8, 200), st.integers(0, 2**16))
def test_the_spread_is_the_share_of_cells_with_any_change(width, height, seed):
    changed = (np.random.default_rng(seed).random((height, width)) < 60 / (width * height)).view(np.uint8)
    across, down = math.ceil(width / GRID[0]), math.ceil(height / GRID[1])
    cells = [
        changed[y : y + down, x : x + across] for y in range(0, height, down) for x in range(0, width, across)
    ]
    assert _spread(changed) == sum(cell.any() for cell in cells) / len(cells)


@given(st.tuples(*[st.floats(-2, 3)] * 4), st.integers(1, 40), st.integers(1, 40))
def test_any_window_cuts_at_least_a_pixel_from_the_nearest_place(window, width, height):
    places = cut(np.dstack(np.meshgrid(np.arange(width), np.arange(height))), window)
    assert places.size
    corner = np.array(window[:2]) * (width, height)
    assert places[0, 0] == pytest.approx(corner.clip(0, (width - 1, height - 1)), abs=0.5)
