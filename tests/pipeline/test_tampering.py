"""A camera that is covered, blurred, knocked or frozen says so, and changes no track or state."""

import subprocess

import av
import cv2
import numpy as np
import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import LineConfig, StateConfig, ZoneConfig
from edgesight.errors import Unavailable
from edgesight.pipeline.guard import FROZEN_SECONDS, HOLD_SECONDS, PROBLEM_SECONDS
from edgesight.pipeline.judging.tampering import TamperDetector, Tampering
from edgesight.tracking.parameters import TrackerParameters
from tests.pipeline.stage import RED, Stage, draw, standing
from tests.soak.scenes import write_door_model
from tests.support.samples import CLIPS, sample, sample_rgb
from tests.support.system import tool

RATE = 5


def pictures_of(path, begin=0.0, end=1e9):
    """RATE of them a second, at most 768 pixels wide."""
    with av.open(str(path)) as clip:
        due = begin
        for frame in clip.decode(video=0):
            if frame.time > end:
                return
            if frame.time >= due - 1e-3:
                due, zoom = due + 1 / RATE, min(768 / frame.width, 1)
                width, height = round(frame.width * zoom), round(frame.height * zoom)
                yield frame.to_ndarray(width=width, height=height, format="rgb24")


def noisy(pixels, seconds):
    """Some seconds of a live picture."""
    chance = np.random.default_rng(0)
    noises = [chance.integers(-5, 6, (*pixels.shape[:2], 1)) for _ in range(RATE)]
    return [np.clip(pixels + noise, 0, 255).astype(np.uint8) for noise in noises] * seconds


def knocked(pixels, x, y):
    height, width = pixels.shape[:2]
    move = np.array([[1, 0, x * width], [0, 1, y * height]], np.float32)
    return cv2.warpAffine(pixels, move, (width, height), borderMode=cv2.BORDER_REPLICATE)


FAULTS = {
    "black": (lambda pixels: np.full_like(pixels, 12), Tampering.BLANK),
    "white": (lambda pixels: np.full_like(pixels, 248), Tampering.BLANK),
    "blurred": (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 14), Tampering.BLURRED),
    "knocked over the line": (lambda pixels: knocked(pixels, -0.3, 0.05), Tampering.MOVED),
    "knocked out of view": (lambda pixels: knocked(pixels, 0.42, 0), Tampering.MOVED),
    "turned": (lambda pixels: cv2.resize(sample_rgb("burger.jpg"), pixels.shape[1::-1]), Tampering.MOVED),
}


@pytest.fixture(scope="module")
def room():
    """Someone stands right of the middle."""
    return list(pictures_of(sample("one_by_one.mp4"), 9, 16))


@pytest.fixture
def watched_room(ssd, open_model, tmp_path, room):
    stage = Stage(
        ssd,
        second=open_model(write_door_model(tmp_path / "door.tflite")),
        rate=RATE,
        labels=("person",),
        lines={"middle": LineConfig(start=(0.45, 1), end=(0.45, 0))},
        zones={"right": ZoneConfig(polygon=((0.45, 0), (0.8, 0), (0.8, 1), (0.45, 1)))},
        states={"screen": StateConfig(model="second", box=(0.0, 0.0, 0.12, 0.3))},
    )
    assert sorted(stage.play(room).story) == ["enter", "start", "state"]
    stage.reports.clear()
    return stage


@pytest.mark.slow
@pytest.mark.parametrize(("spoil", "tampering"), FAULTS.values(), ids=FAULTS)
def test_it_says_so_and_changes_nothing(watched_room, room, spoil, tampering):
    watched_room.play(noisy(spoil(room[-1]), 30))
    assert watched_room.pipeline.problem == tampering.value
    watched_room.play(room[::-1][:15])
    assert (watched_room.pipeline.problem, watched_room.story) == (None, [])


@pytest.mark.slow
def test_who_left_under_the_cover_ends_once_it_is_lifted(watched_room, room):
    empty = next(pictures_of(sample("one_by_one.mp4"), 2))
    assert watched_room.play(noisy(np.zeros_like(empty), 30)).story == []
    assert watched_room.play(noisy(empty, 20)).story == ["leave", "end"]


@pytest.mark.slow
def test_a_reload_accepts_a_new_aim(watched_room, room):
    aside = noisy(knocked(room[-1], -0.1, 0), 12)
    assert watched_room.play(aside).pipeline.problem == Tampering.MOVED.value
    assert watched_room.reload().play(aside).pipeline.problem is None


@pytest.mark.slow
def test_a_turned_camera_lets_go_in_the_end_and_stays_a_problem(watched_room, room):
    elsewhere = noisy(FAULTS["turned"][0](room[-1]), 1)
    watched_room.play(elsewhere * 2).skip(HOLD_SECONDS).play(elsewhere * 200)
    watched_room.skip(TrackerParameters.max_hidden_timeout).play(elsewhere * 20)
    assert "end" in watched_room.story
    assert watched_room.pipeline.problem == Tampering.MOVED.value


def verdicts(pictures, frozen_seconds=FROZEN_SECONDS):
    """What health would say after each picture."""
    detector = TamperDetector(frozen_seconds)
    for number, pixels in enumerate(pictures):
        detector.update(RgbPicture(pixels), now := number / RATE)
        yield detector.tampering if now - detector.since >= PROBLEM_SECONDS else None


@pytest.mark.slow
@pytest.mark.parametrize("clip", CLIPS)
def test_real_footage_raises_nothing(clip):
    assert not any(verdicts(pictures_of(sample(clip), end=75), frozen_seconds=10))


def test_a_night_that_falls_is_no_fault(room):
    scene = cv2.resize(room[-1], (256, 144))
    dusk = [noisy(scene * light, 1)[n % RATE] for n, light in enumerate(np.linspace(1, 0, 30 * RATE))]
    assert not any(verdicts([*noisy(scene, 5), *dusk, *noisy(scene * 0, 20)]))


def test_a_floodlight_that_goes_off_again_is_no_fault(room):
    dark = noisy(room[-1] * 0.02, 15)
    assert not any(verdicts([*dark, *room, *dark]))


@pytest.mark.slow
@pytest.mark.parametrize("rate", ["-crf 23", "-crf 32", "-b:v 500k -maxrate 500k -bufsize 500k"])
def test_a_frozen_picture_is_noticed_through_an_encoder(tmp_path, rate):
    scene = ["-ss", "10", "-t", "4", "-i", sample("one_by_one.mp4"), "-vf", "tpad=stop=600:stop_mode=clone"]
    video = ["-c:v", "libx264", "-preset", "veryfast", "-g", "20", *rate.split(), tmp_path / "frozen.mp4"]
    subprocess.run([tool("ffmpeg"), "-nostdin", "-v", "error", *scene, *video], check=True)
    assert list(verdicts(pictures_of(tmp_path / "frozen.mp4")))[-1] is Tampering.FROZEN


def test_it_goes_on_after_a_first_inference_that_failed_and_a_reload(colours, monkeypatch):
    def fail(*_):
        raise Unavailable("no backend")

    stage, scene = Stage(colours), draw((RED, standing(0.5)))
    stage.play([draw()]).finish("offline")
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(colours, "predict_with_input", fail)
        stage.play([scene])
    assert stage.reload(min_score=0.4).hold(scene, 2).story == ["start"]
