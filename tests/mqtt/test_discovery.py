"""Discovery as the broker holds it. check_home_assistant.py gives it to the real thing."""

import re

from edgesight.results import Place
from tests.mqtt.device import CAMERA, make_config, retained


def announcements(broker):
    return [message for topic, message in retained(broker).items() if topic.startswith("homeassistant/")]


def entities(broker):
    (announcement,) = announcements(broker)
    return {entity["name"]: entity for entity in announcement.json["components"].values() if "name" in entity}


def removals(broker):
    (announcement,) = announcements(broker)
    return [key for key, entity in announcement.json["components"].items() if entity.keys() == {"platform"}]


def test_each_entity_reads_a_topic_that_has_a_value(broker, start_device):
    start_device(broker).settle()
    found, held = entities(broker), retained(broker)
    for name in ("enabled", "online", "person count", "steps person occupancy", "gate left to right"):
        entity = found[f"porch {name}"]
        assert {
            entity["state_topic"],
            *(each["topic"] for each in entity.get("availability", ())),
        } <= held.keys()


def test_odd_names_get_valid_and_different_ids(broker, start_device):
    names = ["front door", "front_door", "Front-Door", "玄関", "車庫"]
    start_device(broker, name="Jo's shed", cameras=dict.fromkeys(names, CAMERA)).settle()
    found = entities(broker)
    assert re.fullmatch(r"homeassistant/device/\w+/config", announcements(broker)[0].topic, re.A)
    assert len({got["unique_id"] for got in found.values()}) == len(found)
    assert len({found[f"{name} enabled"]["command_topic"] for name in names}) == len(names)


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
    assert {key.partition("_")[0] for key in removals(broker)} == {"garage"}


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
    assert {key.split("_")[1] for key in removals(broker)} == {"steps", "gate"}


def test_turning_discovery_off_removes_every_entity(broker, start_device):
    start_device(broker).settle().close()
    assert entities(broker)
    start_device(broker, home_assistant=False).settle()
    assert not announcements(broker)


def test_all_is_sent_again_when_home_assistant_starts(broker, subscriber, start_device):
    start_device(broker).settle()
    topics = ["homeassistant/device/+/config", "+/+/porch/count/person"]
    before = [len(subscriber.wait_count(topic, 1)) for topic in topics]
    subscriber.publish("homeassistant/status", "online")
    for topic, count in zip(topics, before, strict=True):
        assert subscriber.wait_count(topic, count + 1)[-1].payload
