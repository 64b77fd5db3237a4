"""A state whose model is unsure, or gone for a while."""

import shutil

import cv2
import numpy as np
import pytest

from edgesight import graph as g
from edgesight.config.schema import Config, ModelConfig, StateConfig
from edgesight.inference.predictor import Predictor
from edgesight.plumbing.files import record_checksum
from tests.pipeline.stage import Stage
from tests.support.daemon import BASE
from tests.support.system import wait_for

FREE, BETWEEN, TAKEN = (np.full((64, 64, 3), level, np.uint8) for level in (20, 128, 235))
SENSOR, EVENTS = f"{BASE}/c/state/space", f"{BASE}/c/event"


@pytest.fixture(scope="module")
def by_brightness(tmp_path_factory):
    """Dark is "free" and bright is "taken"."""
    image = g.placeholder("image", (1, 16, 16, 3))
    scores = g.softmax(g.constant(np.float32([[-4, 4]])) * g.reduce_max(image))
    path = tmp_path_factory.mktemp("space") / "space.tflite"
    return g.Graph(image, scores).save(path, labels=["free", "taken"], mean=128, std=128)


@pytest.fixture(scope="module")
def predictor(by_brightness):
    with Predictor(
        "m", ModelConfig(path=by_brightness, backends=("xnnpack",), optimize=False), Config()
    ) as model:
        model.wait_ready()
        yield model


def stage_of(predictor, **keys):
    return Stage(predictor, model="none", states={"space": StateConfig(model="second")}, **keys)


def labels(stage):
    return [event.label for event in stage.events("state")]


def test_a_lasting_doubt_gives_unknown_and_then_costs_no_more_looks(predictor):
    stage = stage_of(predictor).hold(FREE, 2).hold(BETWEEN, 5)
    assert labels(stage) == ["free"]
    assert not stage.pipeline.is_idle
    assert labels(stage.hold(BETWEEN, 3)) == ["free", "unknown"]
    looks = stage.inferences
    assert (stage.hold(BETWEEN, 30).inferences, stage.pipeline.is_idle) == (looks, True)
    assert labels(stage.hold(TAKEN, 3)) == ["free", "unknown", "taken"]


def test_short_doubts_do_not_add_up(predictor):
    stage = stage_of(predictor).hold(FREE, 2).hold(BETWEEN, 4).hold(FREE, 2).hold(BETWEEN, 4).hold(TAKEN, 3)
    assert labels(stage) == ["free", "taken"]


def test_a_watched_picture_in_doubt_is_unknown_at_once(predictor):
    assert labels(stage_of(predictor, watch=True).play([FREE, BETWEEN])) == ["free", "unknown"]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["removed", "damaged"])
def test_a_taught_state_outlasts_its_model(
    loss, run_daemon, subscriber, colour_model, by_brightness, tmp_path
):
    """The page removes the model when only one answer has examples."""
    state_dir = tmp_path / "daemon/state"
    (model := state_dir / "taught/00c0ffee/model-0.tflite").parent.mkdir(parents=True)
    state = {"box": [0, 0, 1, 1], "classes": ["free", "taken"], "examples": "00c0ffee"}

    def show(pixels):
        cv2.imwrite(str(partial := tmp_path / "partial.png"), pixels)
        return partial.replace(tmp_path / "now.png")

    def wait_for_answer(label):
        subscriber.wait_latest(SENSOR, label, seconds=90)
        subscriber.messages[:] = [got for got in subscriber.messages if got.topic != f"{BASE}/stats"]
        subscriber.wait(
            f"{BASE}/stats", lambda got: got.json["cameras"]["c"].get("states") == {"space": label}
        )

    record_checksum(shutil.copyfile(by_brightness, model))
    camera = {"source": show(FREE), "loop": True, "states": {"space": state}}
    daemon = run_daemon(models={"m": colour_model}, cameras={"c": camera})
    wait_for_answer("free")
    if loss == "removed":
        model.unlink()
        daemon.reload()
    else:
        assert daemon.stop() == 0
        model.write_bytes(b"half a model")
        daemon.start()
    wait_for_answer("unknown")
    if loss == "damaged":
        subscriber.wait(f"{BASE}/stats", lambda got: "space of c can't be trained" in got.text)
    shutil.copyfile(by_brightness, model)
    daemon.reload()
    wait_for_answer("free")
    show(TAKEN)

    def changes():
        return [(got.json["previous"], got.json["label"]) for got in subscriber.received(EVENTS)]

    wait_for(lambda: len(changes()) > 1, 90)
    assert changes() == [("unknown", "free"), ("free", "taken")]
    assert all(got.payload for got in subscriber.received(SENSOR))  # never cleared
    assert all(
        SENSOR in got.text for got in subscriber.received("homeassistant/#") if f"{BASE}/c/" in got.text
    )
