"""Discovery as the broker holds it. check_home_assistant.py gives it to the real thing."""

import re
import shutil

import pytest

from edgesight.mqtt import session
from edgesight.store.outbox import Outbox
from edgesight.values.results import Place
from tests.device.test_released_folder import FROZEN
from tests.mqtt.device import CAMERA, MANY_CAMERAS, make_config, retained


def announcements(broker):
    return [message for topic, message in retained(broker).items() if topic.startswith("homeassistant/")]


def entities(broker):
    """By the name that Home Assistant shows, less the device's."""
    return {
        f"{part.json['device']['name'].partition('shed ')[2]} {entity['name']}".strip(): entity
        for part in announcements(broker)
        for entity in part.json["components"].values()
        if "name" in entity
    }


def removals(broker):
    components = (each for part in announcements(broker) for each in part.json["components"].items())
    return [key for key, entity in components if entity.keys() == {"platform"}]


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
    kinds = "count", "occupancy", "moving count", "motion", "snapshot", "visits today"
    assert entities(broker).keys() - before == {f"porch cat {kind}" for kind in kinds}


def test_what_a_reload_removes_is_cleared(broker, start_device, tmp_path):
    device = start_device(broker, cameras={"porch": CAMERA}).settle()
    smaller = retained(broker).keys()
    device.configure(make_config(broker.port, tmp_path, cameras={"porch": CAMERA, "garage": CAMERA}))
    device.settle()
    assert "garage enabled" in entities(broker)
    device.configure(make_config(broker.port, tmp_path))
    device.settle()
    assert retained(broker).keys() == smaller


@pytest.mark.slow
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


def test_a_restore_removes_the_entities_added_since_the_backup(broker, start_device, tmp_path):
    smaller = {"porch": {"source": "clip.mp4", "labels": ["person"]}}
    start_device(broker, cameras=smaller).settle().close()
    backup = shutil.copy(tmp_path / "shed.sqlite3", tmp_path / "backup.db")
    start_device(broker).settle().close()
    Outbox(make_config(broker.port, tmp_path).device, 100, restored=backup).close()
    start_device(broker, cameras=smaller).settle()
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


def components(broker):
    """The topic of each entity, by its id."""
    parts = announcements(broker)
    assert all(len(part.payload) < 128_000 for part in parts)
    found = [(each["unique_id"], part.topic) for part in parts for each in part.json["components"].values()]
    assert len(dict(found)) == len(found)
    return dict(found)


@pytest.mark.slow
def test_many_entities_come_in_parts_and_stay_in_them(broker, start_device, tmp_path):
    device = start_device(broker, cameras=MANY_CAMERAS).settle()
    before = components(broker)
    assert len(before) > 8 * 6 * 20 * 2
    more = {"attic": MANY_CAMERAS["camera 0"], **MANY_CAMERAS}
    device.configure(make_config(broker.port, tmp_path, cameras=more))
    device.settle().close()
    start_device(broker, cameras=more).settle()
    assert components(broker).items() > before.items()


@pytest.mark.slow
def test_entities_of_an_earlier_release_move_to_their_camera_and_stay_enabled(
    broker, subscriber, start_device, tmp_path, monkeypatch
):
    monkeypatch.setattr(session, "MIGRATION_SECONDS", 0.1)
    shutil.copytree(FROZEN / "state", tmp_path / "old")
    camera = {"source": "clip.mp4", "labels": ["red"], "zones": CAMERA["zones"]}
    start_device(broker, folder=tmp_path / "old", cameras={"yard": camera}).settle()
    first = subscriber.wait("homeassistant/#")
    assert first.json == {"migrate_discovery": True}
    device, yard = sorted((each.json["device"] for each in announcements(broker)), key=len)
    assert ([yard["via_device"]], yard["name"]) == (device["identifiers"], "shed yard")
    disabled = {name for name, each in entities(broker).items() if each.get("enabled_by_default") is False}
    assert disabled == {"yard steps red count", "yard steps red moving count"}
