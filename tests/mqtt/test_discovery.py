"""Discovery as the broker holds it. check_home_assistant.py gives it to the real thing."""

import re

from edgesight.reports import Place
from tests.mqtt.device import CAMERA, make_config, retained


def entities(broker):
    return {
        message.json["name"]: message
        for topic, message in retained(broker).items()
        if topic.startswith("homeassistant/")
    }


def test_each_entity_reads_a_topic_that_has_a_value(broker, start_device):
    start_device(broker).settle()
    found, held = entities(broker), retained(broker)
    for name in ("enabled", "online", "person count", "steps person occupancy", "gate left to right"):
        settings = found[f"porch {name}"].json
        assert {settings["state_topic"], settings["availability_topic"]} <= held.keys()


def test_odd_names_get_valid_and_different_ids(broker, start_device):
    names = ["front door", "front_door", "Front-Door", "玄関", "車庫"]
    start_device(broker, name="Jo's shed", cameras=dict.fromkeys(names, CAMERA)).settle()
    found = entities(broker)
    assert all(re.fullmatch(r"homeassistant/\w+/\w+/\w+/config", got.topic, re.A) for got in found.values())
    assert len({got.json["unique_id"] for got in found.values()}) == len(found)
    assert len({found[f"{name} enabled"].json["command_topic"] for name in names}) == len(names)


def test_a_new_label_gets_its_entities(broker, start_device):
    device = start_device(broker, cameras={"porch": {"source": "clip.mp4"}}).settle()
    before = entities(broker).keys()
    device.tell(counts={Place(None, "cat"): 1})
    device.settle()
    assert entities(broker).keys() - before == {f"porch cat {x}" for x in ("count", "occupancy", "snapshot")}


def test_what_a_reload_removes_is_cleared(broker, start_device, tmp_path):
    device = start_device(broker, cameras={"porch": CAMERA}).settle()
    smaller = retained(broker).keys()
    device.configure(make_config(broker.port, tmp_path, cameras={"porch": CAMERA, "garage": CAMERA}))
    device.settle()
    assert "garage enabled" in entities(broker)
    device.configure(make_config(broker.port, tmp_path))
    device.settle()
    assert retained(broker).keys() == smaller


def test_a_removal_is_remembered_until_the_broker_has_it(broker, start_device):
    with start_device(broker) as device:
        device.settle()
    smaller = {"porch": {"source": "clip.mp4", "labels": ["person"]}}
    broker.freeze()
    start_device(broker, cameras=smaller).close()
    broker.thaw()
    start_device(broker, cameras=smaller).settle()
    assert "porch person count" in entities(broker)
    assert not [topic for topic in retained(broker) if re.search("steps|gate", topic)]


def test_turning_discovery_off_removes_every_entity(broker, start_device):
    start_device(broker).settle().close()
    assert entities(broker)
    start_device(broker, home_assistant=False).settle()
    assert not entities(broker)
