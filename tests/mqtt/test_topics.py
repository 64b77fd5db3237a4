"""What a subscriber sees of a healthy device."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgesight.mqtt.topics import assign_levels
from edgesight.values.results import Place, Report, Snapshot
from tests.mqtt.device import CAMERA, EVENTS, PORCH, RESULT, SHED, crossing, event, retained
from tests.support.broker import Broker, Subscriber

ANY_LABEL = {"porch": {"source": "clip.mp4"}}


@given(st.lists(st.text("a /+#_2\0\né", max_size=4), unique=True))
def test_any_names_become_safe_and_different_levels(names):
    levels = list(assign_levels(names).values())
    assert len(set(levels)) == len(names)
    assert all(level and level.isprintable() and not set(level) & set(" /+#") for level in levels)


def test_a_label_keeps_its_level_when_a_lookalike_comes():
    earlier = assign_levels(["traffic light"])
    assert assign_levels(["traffic_light", "traffic light"], earlier) == {
        "traffic light": "traffic_light",
        "traffic_light": "traffic_light_2",
    }


def test_state_at_start(broker, start_device):
    start_device(broker).settle()
    held = retained(broker)
    expected = {
        f"{SHED}/status": "online",
        f"{PORCH}/status": "offline",
        f"{PORCH}/enabled": "ON",
        f"{PORCH}/count/person": "0",
        f"{PORCH}/zone/steps/count/person": "0",
    }
    assert {topic: (held[topic].text, held[topic].qos) for topic in expected} == {
        topic: (text, 1) for topic, text in expected.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("embedded", [False, True])
def test_a_visit_from_start_to_stop(start_device, embedded):
    with Broker(embedded=embedded) as broker, Subscriber(broker.port) as subscriber:
        with start_device(broker).settle() as device:
            device.camera_status("porch", True)
            device.tell(event(), result=RESULT, counts={Place(None, "person"): 1})
            subscriber.wait_latest(f"{PORCH}/count/person", "1")
            subscriber.wait_latest(f"{PORCH}/status", "online")
            assert subscriber.wait(f"{PORCH}/result").json["detections"] == []
            assert device.mqtt_stats().problem is None
            device.tell(event("end", reason="stopped"))
        subscriber.wait_latest(f"{SHED}/status", "offline")
        assert [got.json["type"] for got in subscriber.wait_count(EVENTS, 2)] == ["start", "end"]
        subscriber.wait_latest(f"{PORCH}/count/person", "0")
        subscriber.wait_latest(f"{PORCH}/status", "offline")


def test_an_event_has_the_documented_fields(broker, subscriber, start_device):
    start_device(broker).tell(event("enter", zone="steps"))
    message = subscriber.wait(EVENTS)
    payload = message.json
    assert payload.pop("id")
    assert 0 <= payload.pop("age") < 30
    assert payload == {
        "seq": 1,
        "device": "shed",
        "camera": "porch",
        "type": "enter",
        "time": 1.0,
        "position": 2.0,
        "track": "a",
        "label": "person",
        "score": 0.9,
        "box": [0.1, 0.2, 0.3, 0.4],
        "zone": "steps",
    }
    assert message.qos == 1
    assert EVENTS not in retained(broker)


def test_results_that_wait_for_room_all_arrive_in_order(broker, subscriber, start_device):
    device = start_device(broker).settle()
    for frame in range(1500):
        device.report("porch", Report(result=replace(RESULT, frame=frame)), wait=True)
    assert [got.json["frame"] for got in subscriber.wait_count(f"{PORCH}/result", 1500)] == list(range(1500))


def test_each_snapshot_comes_just_before_its_start(broker, subscriber, start_device):
    snapshots = Snapshot("b", "person", b"picture b"), Snapshot("a", "person", b"picture a")
    start_device(broker).settle().tell(event(track="a"), event(track="b"), snapshots=snapshots)
    subscriber.wait_count(EVENTS, 2)
    seen = [got for got in subscriber.messages if got.topic in (EVENTS, f"{PORCH}/snapshot/person")]
    order = [got.json["track"] if got.topic == EVENTS else got.text for got in seen]
    assert order == ["picture a", "a", "picture b", "b"]
    assert retained(broker)[f"{PORCH}/snapshot/person"].payload == b"picture b"


def test_turning_snapshots_off_clears_the_last_one(broker, subscriber, start_device):
    snapshots = (Snapshot("a", "person", b"picture"),)
    with start_device(broker) as device:
        device.tell(snapshots=snapshots)
        subscriber.wait(f"{PORCH}/snapshot/person")
    device = start_device(broker, cameras={"porch": CAMERA | {"snapshots": False}})
    device.tell(snapshots=snapshots)
    device.settle()
    assert f"{PORCH}/snapshot/person" not in retained(broker)


def test_a_camera_that_goes_offline_zeroes_its_counts(broker, subscriber, start_device):
    device = start_device(broker)
    device.count(2, "steps")
    subscriber.wait_latest(f"{PORCH}/zone/steps/count/person", "2")
    device.camera_status("porch", False)
    subscriber.wait_latest(f"{PORCH}/zone/steps/count/person", "0")


def test_labels_get_topics_as_they_are_seen_and_keep_them(broker, subscriber, start_device):
    topic = f"{PORCH}/count/traffic_light"
    with start_device(broker, cameras=ANY_LABEL).settle() as device:
        assert not subscriber.received(f"{PORCH}/count/+")
        device.camera_status("porch", True)
        device.tell(counts={Place(None, "traffic light"): 1})
        subscriber.wait_latest(topic, "1")
    subscriber.wait_latest(f"{SHED}/status", "offline")
    subscriber.publish(topic, "1", retain=True)  # as a crash would leave it
    start_device(broker, cameras=ANY_LABEL).settle()
    assert retained(broker)[topic].text == "0"


def test_line_totals_outlast_a_restart(broker, start_device):
    with start_device(broker).settle() as device:
        since = retained(broker)[f"{PORCH}/line/gate/count"].json["since"]
        device.tell(crossing(), crossing("right_to_left"))
    device = start_device(broker)
    device.tell(crossing(label="dog"))
    device.settle()
    assert retained(broker)[f"{PORCH}/line/gate/count"].json == {
        "net": 1,
        "left_to_right": 2,
        "right_to_left": 1,
        "labels": {
            "person": {"left_to_right": 1, "right_to_left": 1},
            "dog": {"left_to_right": 1, "right_to_left": 0},
        },
        "since": since,
    }


def test_a_classifier_has_a_class_and_no_counts(broker, start_device):
    device = start_device(broker, task="classification")
    device.tell(steady_class="open door")
    device.settle()
    held = retained(broker)
    assert held[f"{PORCH}/class"].text == "open door"
    assert f"{PORCH}/count/person" not in held
