"""A folder that a trail camera or an FTP server fills."""

import json
import os
import time

import pytest
import requests
import tomli_w

from edgesight.drawing import encode_jpeg
from edgesight.mqtt.home_assistant import FRESH_SECONDS
from tests.pipeline.stage import BLUE, RED, draw, standing, walk
from tests.support.daemon import BASE
from tests.support.system import edgesight, free_port, tool, wait_for
from tests.support.trail import DAY, film, photo, put
from tests.web.site import unpack

pytestmark = pytest.mark.slow


ANIMAL = draw((RED, standing(0.5)))
ONE = encode_jpeg(ANIMAL)
TWO = encode_jpeg(draw((RED, standing(0.25)), (BLUE, standing(0.75))))
EVENTS = f"{BASE}/trail/event"


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def tables(colour_model, inbox):
    camera = {"source": str(inbox), "watch": True, "model": "m", "refine": {"kind": {"model": "m"}}}
    return {"models": {"m": colour_model}, "cameras": {"trail": camera}}


def wait_files(subscriber, **counts):
    """The next `stats` in which the folder has these counts."""
    since = time.time()

    def matches(got):
        files = got.json["cameras"].get("trail", {}).get("files", {})
        return got.arrived >= since and files and all(files.get(key, 0) == n for key, n in counts.items())

    return subscriber.wait(f"{BASE}/stats", matches, seconds=90).json


def stories_of(subscriber):
    """The types of each file's events."""
    stories = {}
    for event in {got.json["id"]: got.json for got in subscriber.received(EVENTS)}.values():
        stories.setdefault(event["source"], []).append(event["type"])
    return stories


def test_each_picture_is_analysed_once_when_whole_also_across_restarts(run_daemon, subscriber, tables, inbox):
    def wait_for_picture(name):
        subscriber.wait(f"{BASE}/trail/result", lambda got: got.json["source"] == name)

    daemon = run_daemon(**tables)
    subscriber.wait(f"{BASE}/stats", lambda got: got.json["health"]["state"] == "ok", seconds=90)
    subscriber.wait_latest(f"{BASE}/trail/status", "online")
    put(inbox / "slow.jpg", ONE[: len(ONE) // 2])
    put(inbox / "2026/May/two.JPG", TWO)
    put(inbox / "nothing.jpg", encode_jpeg(draw()))
    put(inbox / "notes.txt", b"no picture")
    wait_files(subscriber, analysed=2, waiting=1, ignored=1)
    put(inbox / "slow.jpg", ONE)
    subscriber.wait_count(EVENTS, 9)
    daemon.kill()
    put(inbox / "meanwhile.jpg", ONE)
    daemon.start()
    wait_for_picture("meanwhile.jpg")
    put(inbox / "nothing.jpg", ONE)  # as a camera that always uploads to one name
    subscriber.wait(EVENTS, lambda got: (got.json["source"], got.json["type"]) == ("nothing.jpg", "end"))

    stories = {}
    for event in {got.json["id"]: got.json for got in subscriber.received(EVENTS)}.values():
        stories.setdefault((event["source"], event["label"]), []).append(event["type"])
    things = [("2026/May/two.JPG", "blue"), *((name, "red") for name in ("2026/May/two.JPG", "slow.jpg"))]
    things += [("meanwhile.jpg", "red"), ("nothing.jpg", "red")]
    assert stories == {thing: ["start", "refine", "end"] for thing in things}
    assert len(subscriber.received(f"{BASE}/trail/result")) == 5


def test_replay_reads_a_watched_folder_once(tables, inbox, tmp_path):
    put(inbox / "b/1.jpg", ONE)
    put(inbox / "a/1.jpg", ONE)
    (config := tmp_path / "edgesight.toml").write_text(tomli_w.dumps(tables))
    events = [json.loads(line) for line in edgesight("replay", inbox, "-c", config).stdout.splitlines()]
    assert [(event["source"], event["type"]) for event in events] == [
        (name, kind) for name in ("a/1.jpg", "b/1.jpg") for kind in ("start", "refine", "end")
    ]


def test_what_is_not_analysed_shows_in_health_until_it_is_mended(run_daemon, subscriber, tables, inbox):
    put(inbox / "large.jpg", photo(ANIMAL, size=(5184, 3888)))
    put(inbox / "a.jfif", ONE)
    put(inbox / "Thumbs.db", b"index")
    put(inbox / "phone.heic", b"ftypheic")
    put(inbox / "cut.jpg", ONE[:900], time.time() - DAY)
    put(inbox / "locked.jpg", ONE).chmod(0)
    put(inbox / "private/a.jpg", ONE).parent.chmod(0)
    run_daemon(prefix=[tool("unshare"), "--user"], **tables)  # where not even root may open everything
    health = wait_files(subscriber, analysed=2, ignored=1, unsupported=1, damaged=1, unreadable=2)["health"]
    assert health["state"] == "degraded"
    assert "2 unreadable (locked.jpg: Permission denied)" in health["problem"]

    (inbox / "locked.jpg").chmod(0o644)
    (inbox / "private").chmod(0o755)
    (inbox / "phone.heic").unlink()
    put(inbox / "cut.jpg", ONE)
    assert wait_files(subscriber, analysed=5, waiting=0, ignored=1)["health"]["state"] == "ok"
    subscriber.wait_count(EVENTS, 15)
    names = "large.jpg", "a.jfif", "cut.jpg", "locked.jpg", "private/a.jpg"
    assert stories_of(subscriber) == {name: ["start", "refine", "end"] for name in names}


def test_old_files_have_their_own_time_and_only_an_upload_is_fresh(run_daemon, subscriber, tables, inbox):
    def event_of(name):
        return subscriber.wait(EVENTS, lambda got: got.json["source"] == name, seconds=90).json

    then = round(time.time()) - 200 * DAY
    put(inbox / "old.jpg", photo(ANIMAL, then))
    run_daemon(**tables)
    assert event_of("old.jpg")["time"] == then
    assert event_of("old.jpg")["age"] == pytest.approx(200 * DAY, abs=300)
    assert wait_files(subscriber, analysed=1)["cameras"]["trail"]["lag"] < 300

    uploaded = put(inbox / "wrong clock.jpg", photo(ANIMAL, then - 2000 * DAY)).stat().st_mtime
    assert event_of("wrong clock.jpg")["time"] == pytest.approx(uploaded, abs=0.01)
    assert event_of("wrong clock.jpg")["age"] <= FRESH_SECONDS

    subscriber.publish(f"{BASE}/trail/enabled/set", "OFF")
    wait_for(lambda: not subscriber.received(f"{BASE}/stats")[-1].json["cameras"]["trail"]["online"])
    put(inbox / "meanwhile.jpg", ONE, missed := time.time() - 100)
    subscriber.publish(f"{BASE}/trail/enabled/set", "ON")
    assert event_of("meanwhile.jpg")["time"] == pytest.approx(missed, abs=0.01)
    assert event_of("meanwhile.jpg")["age"] >= 100


def test_an_animal_in_a_video_is_one_visit(run_daemon, subscriber, tables, inbox, tmp_path):
    then, names = round(time.time()) - DAY, ("a.mp4", "b.AVI", "c.mov")
    scene = [*walk(0.1, 0.5, 60), *[ANIMAL] * 80, *walk(0.5, 0.8, 60)]  # still in view at the end
    for name in names:
        put(inbox / name, film(tmp_path / name.lower(), scene, then), then + 20)
    daemon = run_daemon(pictures={"folder": str(tmp_path / "saved")}, **tables)
    wait_files(subscriber, analysed=3)
    assert daemon.stop() == 0
    daemon.start()
    put(inbox / "later.jpg", ONE)
    subscriber.wait(
        EVENTS, lambda got: (got.json["source"], got.json["type"]) == ("later.jpg", "end"), seconds=90
    )

    assert stories_of(subscriber) == {name: ["start", "refine", "end"] for name in (*names, "later.jpg")}
    for name in names:
        start, *_, end = [got.json for got in subscriber.received(EVENTS) if got.json["source"] == name]
        assert start["time"] == pytest.approx(then, abs=1) and end["time"] == pytest.approx(then + 20, abs=1)
        assert end["duration"] > 18 and end["reason"] == "finished" and start["age"] > DAY - 30
        assert all((tmp_path / "saved" / event["picture"]).is_file() for event in (start, end))
    assert subscriber.received(f"{BASE}/trail/snapshot/red")
    assert {got.text for got in subscriber.received(f"{BASE}/trail/count/#")} == {"0"}


def test_the_page_keeps_the_last_picture_with_its_own_hints(run_daemon, subscriber, tables, inbox):
    def ask(path, **query):
        try:
            response = requests.get(f"http://127.0.0.1:{port}/api/{path}", params=query, timeout=30)
        except requests.ConnectionError:
            return None
        return response if response.status_code == 200 else None

    def wait_scene(name, hints):
        def is_shown():
            response = ask("live", camera="trail", viewer="ann")
            scene = response and unpack(response)[0]
            misses = scene and [(miss["key"], miss["label"]) for miss in scene["near_misses"]]
            return scene and (scene["result"]["source"], misses) == (name, hints)

        wait_for(is_shown, 90)

    port, camera = free_port(), tables["cameras"]["trail"]
    tables["web"], camera["labels"] = {"listen": f"127.0.0.1:{port}"}, ["red"]
    put(inbox / "two.jpg", TWO)
    daemon = run_daemon(**tables)
    wait_scene("two.jpg", [("labels", "blue")])
    put(inbox / os.fsdecode(b"caf\xe9.jpg"), ONE)
    wait_scene(name := "caf\\xe9.jpg", [])
    assert {event["source"] for event in ask("events").json()["events"]} == {"two.jpg", name}

    camera["min_score"] = 1.0
    daemon.reload(**tables)
    wait_scene(name, [("min_score", "red")])
    del camera["min_score"]
    daemon.configure(**tables)
    assert daemon.stop() == 0
    daemon.start()
    wait_scene(name, [])
    assert ask("preview", camera="trail")
    subscriber.catch_up()
    assert stories_of(subscriber) == {each: ["start", "refine", "end"] for each in ("two.jpg", name)}
    assert len(subscriber.received(f"{BASE}/trail/result")) == 2
