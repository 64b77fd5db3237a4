"""A marker under a mask that is added late, in all that the real daemon serves, publishes and retains."""

import stat
from types import SimpleNamespace

import pytest

from tests.mqtt.device import retained
from tests.support.daemon import BASE
from tests.support.marker import MARKER, polygon_of, shows_marker
from tests.support.system import wait_for
from tests.web.site import unpack
from tests.web.yard import Yard

VISITOR, HIDDEN = (0.55, 0.2, 0.8, 0.7), (0.72, 0.2, 0.8, 0.33)  # the marker is on the visitor's corner
MASK = polygon_of(HIDDEN)
STATE = {"camera": "yard", "name": "door"}
UMASK_022 = ("sh", "-c", 'umask 022 && exec "$@"', "sh")


def served(yard, events):
    """Each picture that the page gives, by its path."""
    listed = yard.ask("api/events").json()["events"]
    paths = {f"pictures/{event[key]}" for event in events for key in ("picture", "crop")}
    paths |= {f"api/snapshot/{event['snapshot']}" for event in listed if event["snapshot"]}
    paths |= {
        f"api/examples?camera=yard&name=door&file={example['file']}"
        for example in yard.state()["taught"][0]["examples"]
    }
    answers = {path: yard.ask(path) for path in [*paths, "api/preview?camera=yard"]}
    assert all(answer.ok for answer in answers.values())
    return {path: answer.content for path, answer in answers.items() if answer.content}


def live(yard):
    return unpack(wait_for(lambda: [a for a in [yard.ask("api/live?camera=yard&viewer=v")] if a.content])[0])


def leaks(messages):
    return {got.topic for got in messages if got.payload[:2] == b"\xff\xd8" and shows_marker(got.payload)}


def is_visitor(message):
    return message.topic.endswith("snapshot/blue") and message.payload


def add_mask(yard, way):
    tables = yard.daemon.tables
    tables["cameras"]["yard"]["privacy_masks"] = [MASK]
    if way == "page":
        assert yard.save("privacy_masks", None, [MASK], was=[]).ok
    elif way == "reload":
        yard.daemon.reload(**tables)
        yard.daemon.wait_log("the config is reloaded")
    else:
        assert yard.daemon.stop() == 0
        yard.daemon.configure(**tables)
    yard.subscriber.catch_up()


def wait_announced(subscriber, since):
    """Until the daemon has sent its discovery again, and then two more `stats`."""
    for topic in ("homeassistant/+/+/config", f"{BASE}/stats", f"{BASE}/stats"):
        since = subscriber.wait(topic, lambda got, since=since: got.arrived > since, seconds=90).arrived


@pytest.fixture(scope="module", params=["reload", "page", "stopped"])
def story(request, tmp_path_factory, colour_model):
    """A visitor comes beside the marker. The mask is added between two frames, and it leaves and returns."""
    folder, seen = tmp_path_factory.mktemp("late"), SimpleNamespace(way=request.param)
    camera = {"zones": {"right": {"polygon": polygon_of((0.5, 0, 1, 1))}}, "labels": ["red", "blue"]}
    with Yard(folder, colour_model, camera, prefix=UMASK_022, pictures={}) as yard:
        subscriber = yard.subscriber
        door = {"box": [0.5, 0.1, 0.9, 0.8], "classes": ["open", "shut"], "examples": "00c0ffee"}
        assert yard.save("states", "door", door).ok
        yard.camera.show((VISITOR, "blue"), (HIDDEN, MARKER))
        track = yard.wait_event(type="enter", label="blue")["track"]
        yard.camera.is_sending.clear()
        query = {"viewer": "v", "seen": live(yard)[0]["serial"]}
        assert yard.ask("api/examples", "POST", params=query, json=STATE | {"label": "open"}).ok
        seen.served_before = served(yard, yard.events(track=track))
        seen.retained_before = retained(yard.broker).values()

        add_mask(yard, seen.way)
        first = len(subscriber.messages)
        if seen.way == "stopped":
            yard.daemon.start()
            wait_announced(subscriber, subscriber.messages[first - 1].arrived)
        else:
            seen.served_at_once = served(yard, yard.events())
        yard.camera.show((HIDDEN, MARKER))
        yard.camera.is_sending.set()
        yard.wait_online()
        yard.wait_event(type="end", track=track)
        seen.events = yard.events(track=track)
        seen.served = served(yard, yard.events()) | {"live": live(yard)[1]}
        seen.retained = retained(yard.broker).values()

        subscriber.publish("homeassistant/status", "online")
        wait_announced(subscriber, subscriber.wait("homeassistant/status").arrived)
        yard.broker.stop()
        before_restart = subscriber.messages[-1].arrived
        yard.broker.start()
        wait_announced(subscriber, before_restart)
        seen.retained_after_restart, restarted = retained(yard.broker).values(), len(subscriber.messages)
        yard.camera.show((VISITOR, "blue"), (HIDDEN, MARKER))
        wait_for(lambda: [got for got in subscriber.messages[restarted:] if is_visitor(got)], 90)
        seen.published = subscriber.messages[first:]

        subscriber.publish(f"{BASE}/yard/enabled/set", "OFF")
        yard.wait_state(lambda state: not state["stats"]["cameras"]["yard"]["enabled"])
        seen.preview_when_off = yard.ask("api/preview?camera=yard")
        assert yard.daemon.stop() == 0
        seen.state_dir = yard.state_dir
    return seen


@pytest.mark.slow
def test_the_marker_is_in_every_kind_of_picture_until_it_is_masked(story):
    shown = [path for path, jpeg in story.served_before.items() if shows_marker(jpeg)]
    for kind in ("-crop.jpg", "pictures/", "api/snapshot", "api/examples", "api/preview"):
        assert any(kind in path for path in shown), kind
    assert leaks(story.retained_before) >= {f"{BASE}/yard/snapshot/blue", f"{BASE}/yard/zone/right/snapshot"}


def test_the_page_serves_it_in_nothing(story):
    assert {"leave", "end"} <= {event["type"] for event in story.events}
    assert {path for path in story.served_before if "snapshot" not in path} <= story.served.keys()
    for pictures in (getattr(story, "served_at_once", {}), story.served):
        assert [path for path, jpeg in pictures.items() if shows_marker(jpeg)] == []


def test_the_broker_retains_it_in_nothing(story):
    assert leaks(story.retained) == leaks(story.retained_after_restart) == set()


def test_nothing_with_it_is_published_again_for_a_birth_message_or_a_restarted_broker(story):
    assert leaks(story.published) == set()


def test_a_camera_that_is_switched_off_shows_no_last_frame(story):
    assert story.preview_when_off.status_code == 204


def test_all_that_was_stored_under_a_umask_of_022_is_private(story):
    stored = [story.state_dir, *story.state_dir.rglob("*")]
    assert {"versions", "shed.sqlite3-history", "examples.json", "pictures"} <= {p.name for p in stored}
    assert [path for path in stored if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
