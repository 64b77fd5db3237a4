"""Taught models as states: in a pipeline, in the daemon, and on a real clip."""

import json

import av
import cv2
import numpy as np
import pytest
import tomli_w

from edgesight.cameras.frame import cut
from edgesight.config.schema import Config, ModelConfig, StateConfig
from edgesight.inference.predictor import Predictor
from edgesight.teaching.training import teach
from tests.pipeline.stage import RED, Stage, standing
from tests.support.daemon import BASE
from tests.support.samples import sample, sample_rgb
from tests.support.scoring import VISITS
from tests.support.system import edgesight, wait_for
from tests.teaching.doors import door

OPEN, CLOSED = door("open", 30), door("closed", 30)


@pytest.fixture(scope="module")
def taught(door_model):
    settings = ModelConfig(path=door_model, backends=("xnnpack",), threads=1, optimize=False)
    with Predictor("door", settings, Config()) as predictor:
        predictor.wait_ready()
        yield predictor


@pytest.fixture
def stage(taught):
    return Stage(taught, model="none", states={"garage": StateConfig(model="second")})


def changes(stage):
    return [(event.previous, event.label) for event in stage.events("state")]


def test_it_changes_once_settled_and_is_unknown_for_what_it_was_not_taught(stage):
    cats = cv2.resize(sample_rgb("cats_and_dogs.jpg"), (120, 90))
    stage.hold(CLOSED, 3).hold(OPEN, 3).hold(cats, 3).hold(CLOSED, 3)
    assert changes(stage) == [
        ("unknown", "closed"),
        ("closed", "open"),
        ("open", "unknown"),
        ("unknown", "closed"),
    ]


def test_it_holds_while_a_reload_replaces_its_model(door_model):
    settings = ModelConfig(path=door_model, backends=("xnnpack",), threads=1, optimize=False)
    with Predictor("door", settings, Config()) as predictor:
        predictor.wait_ready()
        stage = Stage(predictor, model="none", states={"garage": StateConfig(model="second")}).hold(OPEN, 2)
    assert changes(stage.hold(OPEN, 2)) == [("unknown", "open")]


@pytest.mark.slow
def test_a_still_noisy_picture_gets_only_the_periodic_look(stage):
    noise = np.random.default_rng(0).normal(0, 4, (13, *CLOSED.shape))
    frames = list(np.clip(CLOSED + noise, 0, 255).astype(np.uint8))
    assert stage.play(frames * 100).inferences == 3  # at 0, 60 and 120 s


def test_it_holds_while_something_moves_through_or_pauses_for_a_moment(stage):
    def passing(x):
        pixels = OPEN.copy()
        cut(pixels, standing(x, foot=1, width=0.7, height=0.95))[:] = RED
        return pixels

    stage.hold(OPEN, 2).play(map(passing, np.linspace(0, 1, 40))).hold(CLOSED, 1.2).hold(OPEN, 3)
    assert changes(stage) == [("unknown", "open")]


def test_a_box_that_never_settles_is_still_answered(stage):
    stage.hold(OPEN, 2).play([door("closed", number) for number in range(170)])
    assert changes(stage) == [("unknown", "open"), ("open", "closed")]


def street(path, opened):
    """Twenty doors, of which these numbers are open."""
    doors = [door("open" if number in opened else "closed", 50 + number) for number in range(20)]
    pixels = np.vstack([np.hstack(doors[row : row + 5]) for row in range(0, 20, 5)])
    cv2.imwrite(str(partial := path.with_name("partial.png")), pixels[..., ::-1])
    partial.replace(path)
    return path


@pytest.mark.slow
def test_twenty_states_in_the_daemon_and_a_restart_that_sends_no_change(
    run_daemon, subscriber, door_model, tmp_path
):
    def wait_for_doors(opened):
        expected = ["open" if number in opened else "closed" for number in range(20)]
        wait_for(lambda: [subscriber.latest(f"{BASE}/street/state/{n}") for n in range(20)] == expected, 90)

    def after_frames(count):
        goal = subscriber.wait_count(f"{BASE}/stats", 1)[-1].json["cameras"]["street"]["frames"] + count
        return subscriber.wait(
            f"{BASE}/stats", lambda got: got.json["cameras"]["street"]["frames"] > goal
        ).json

    boxes = [[n % 5 / 5, n // 5 / 4, (n % 5 + 1) / 5, (n // 5 + 1) / 4] for n in range(20)]
    states = {str(number): {"model": "door", "box": box} for number, box in enumerate(boxes)}
    camera = {"source": street(tmp_path / "now.png", {1, 7}), "loop": True, "model": "none", "states": states}
    model = {"path": door_model, "backends": ["xnnpack"], "optimize": False}
    daemon = run_daemon(models={"door": model}, cameras={"street": camera})
    wait_for_doors({1, 7})
    assert after_frames(12)["models"]["door"]["inferences"] == 20
    street(tmp_path / "now.png", {1, 19})
    wait_for_doors({1, 19})
    assert daemon.stop() == 0
    events = [got.json for got in subscriber.wait_count(f"{BASE}/street/event", 22)[20:]]
    assert [(e["type"], e["state"], e["previous"], e["label"], e["track"]) for e in events] == [
        ("state", "7", "open", "closed", None),
        ("state", "19", "closed", "open", None),
    ]
    subscriber.wait_latest(f"{BASE}/status", "offline")
    subscriber.messages.clear()
    daemon.start()
    assert after_frames(12)["models"]["door"]["inferences"] == 20
    assert not subscriber.received(f"{BASE}/street/event")
    assert "unknown" not in {got.text for got in subscriber.received(f"{BASE}/street/state/+")}


@pytest.mark.slow
def test_a_reload_adds_a_state_beside_a_detector_and_ends_no_track(
    run_daemon, subscriber, door_model, colour_model, tmp_path
):
    pixels = np.full((180, 240, 3), 110, np.uint8)
    pixels[:90, :120], pixels[100:170, 160:220] = CLOSED, (60, 255, 60)
    cv2.imwrite(str(tmp_path / "now.png"), pixels[..., ::-1])
    camera = {"source": tmp_path / "now.png", "loop": True, "labels": ["green"]}
    tables = {"models": {"m": colour_model}, "cameras": {"c": camera}, "pictures": {}}
    daemon = run_daemon(**tables)
    subscriber.wait_latest(f"{BASE}/c/count/green", "1", seconds=90)
    tables["models"]["door"] = {"path": door_model, "backends": ["xnnpack"], "optimize": False}
    camera["states"] = {"garage": {"model": "door", "box": [0, 0, 0.5, 0.5]}}
    daemon.reload(**tables)
    start, state = (got.json for got in subscriber.wait_count(f"{BASE}/c/event", 2, seconds=90))
    assert (start["type"], state["state"], state["label"]) == ("start", "garage", "closed")
    crop = wait_for(lambda: (path := tmp_path / "daemon/state/pictures" / state["crop"]).exists() and path)
    assert cv2.imread(str(crop)).shape == CLOSED.shape


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_room_taught_from_two_visits_changes_twice_for_each_later_one(door_model, tmp_path):
    clip = sample("one_by_one.mp4")
    moments = {"empty": (1, 3, 5, 21, 22), "occupied": (10, 14, 17, 28, 40)}
    with av.open(str(clip)) as video:
        for index, frame in zip(range(450), video.decode(video=0), strict=False):
            for label in (label for label, seconds in moments.items() if index / 10 in seconds):
                (tmp_path / "room" / label).mkdir(parents=True, exist_ok=True)
                frame.to_image().save(tmp_path / "room" / label / f"{index}.jpg")
    teach(tmp_path / "room", tmp_path / "room.tflite")
    camera = {"source": str(clip), "model": "none", "states": {"room": {"model": "room"}}}
    tables = {"models": {"room": {"path": "room.tflite", "backends": ["xnnpack"]}}, "cameras": {"c": camera}}
    (config := tmp_path / "edgesight.toml").write_text(tomli_w.dumps(tables))
    done = edgesight("replay", clip, "-c", config)
    events = [event for event in map(json.loads, done.stdout.splitlines()) if event["position"] > 50]
    print([(event["label"], event["position"]) for event in events], done.stderr)
    assert [event["label"] for event in events] == ["occupied", "empty"] * 4
    for (came, left), entry, leaving in zip(VISITS[2:], events[::2], events[1::2], strict=True):
        assert came < entry["position"] < left < leaving["position"] < left + 4
