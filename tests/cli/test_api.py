import dataclasses
import json

import numpy as np
import psutil
import pytest
from PIL import Image

import edgesight
from edgesight.api import DrawableResult
from edgesight.errors import InputError
from edgesight.values.results import Classification, Keypoint, Pose, Segment, to_json
from tests.support.scene import still_life


def test_load_gives_a_frozen_result_and_takes_its_worker_away(colour_model):
    before = set(psutil.Process().children())
    bgr = np.zeros((60, 80, 3), np.uint8)
    bgr[10:40, 20:60, 2] = 255
    with edgesight.load(colour_model["path"], backend="xnnpack") as model:
        result = model(bgr[..., ::-1])
        for wrong in (bgr[..., 0], bgr.astype(float), None):
            with pytest.raises(InputError, match="expected a uint8 array"):
                model(wrong)
    assert (result.width, result.height, result.model, result.backend) == (80, 60, "colours", "xnnpack")
    assert [found.label for found in result.detections] == ["red"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.width = 1
    with pytest.raises(InputError, match="closed"):
        model(bgr)
    assert set(psutil.Process().children()) <= before


def test_a_misspelt_key_is_refused(colour_model):
    with pytest.raises(InputError, match='did you mean "threads"'):
        edgesight.load(colour_model["path"], thread=2)


@pytest.fixture(scope="module")
def model(colour_model):
    with edgesight.load(colour_model["path"], backend="xnnpack", optimize=False) as model:
        yield model


def test_a_path_an_image_and_an_array_give_the_same(model, tmp_path):
    path = still_life(tmp_path / "a.jpg", "green")
    results = [model(each) for each in (path, str(path), Image.open(path), np.asarray(Image.open(path)))]
    ((found,),) = {result.detections for result in results}
    assert model.labels[found.class_id] == found.label == "green"
    assert [result.source for result in results] == [str(path), str(path), None, None]
    assert results[0].to_dict() == json.loads(to_json(results[0]))


@pytest.mark.parametrize("mode", Image.MODES)
def test_an_image_may_have_any_mode(model, mode):
    result = model(image := Image.new(mode, (40, 30)))
    assert (result.width, result.height) == result.draw(image).size == (40, 30)


def test_a_turned_photo_is_seen_and_drawn_upright(model, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    lying = Image.open(still_life(tmp_path / "a.jpg")).rotate(90, expand=True)
    lying.save(path := tmp_path / "turned.jpg", exif=exif)
    for picture in (path, Image.open(path)):
        result = model(picture)
        assert result.detections[0].box == pytest.approx([0.25, 0.25, 0.5, 0.75], abs=0.02)
        drawn = result.draw(picture)
        red, _, blue = drawn.getpixel((120, 120))
        assert (drawn.size, drawn.mode, red > blue + 100) == ((320, 240), "RGB", True)


@pytest.mark.parametrize(
    "findings",
    [
        {"classes": (Classification("cat", 0, 0.9),)},
        {"poses": (Pose(0.9, (Keypoint("nose", 0.5, 0.5, 0.9),)),)},
        {"segments": (Segment("cat", 0, 0.5, (0, 0, 1, 1), (((0, 0), (1, 0), (1, 1)),)),)},
    ],
    ids=lambda findings: next(iter(findings)),
)
def test_each_kind_of_result_draws_on_a_copy(findings):
    black = np.zeros((60, 80, 3), np.uint8)
    result = DrawableResult(width=80, height=60, model="m", backend="b", inference_ms=1, **findings)
    assert np.asarray(result.draw(black)).any() and not black.any()


def test_what_is_no_picture_is_refused_with_its_cause(model, tmp_path):
    with Image.open(still_life(tmp_path / "a.jpg")) as closed:
        pass
    for wrong, cause in [
        (tmp_path / "absent.jpg", "absent.jpg: No such file"),
        (closed, "closed"),
        (Image.new("RGB", (0, 0)), "empty"),
        ("http://me:hunter2@127.0.0.1/a.jpg", "^expected a picture's path, found a URL;[^2]*$"),
    ]:
        with pytest.raises(InputError, match=cause):
            model(wrong)
