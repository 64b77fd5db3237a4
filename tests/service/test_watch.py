"""A folder that a trail camera or an FTP server fills."""

import json

import pytest
import tomli_w

from edgesight import limits
from edgesight.cameras.sources import watch
from edgesight.errors import Unavailable
from edgesight.pipeline.snapshots import encode_jpeg
from tests.pipeline.stage import BLUE, RED, draw, standing
from tests.support.daemon import BASE
from tests.support.system import edgesight

ONE = encode_jpeg(draw((RED, standing(0.5))))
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


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def test_each_picture_is_analysed_once_when_whole_also_across_restarts(run_daemon, subscriber, tables, inbox):
    def wait_for_picture(name):
        subscriber.wait(f"{BASE}/trail/result", lambda got: got.json["source"] == name)

    daemon = run_daemon(**tables)
    subscriber.wait(f"{BASE}/stats", lambda got: got.json["health"]["state"] == "ok", seconds=90)
    assert subscriber.latest(f"{BASE}/trail/status") == "online"
    put(inbox / "slow.jpg", ONE[: len(ONE) // 2])
    put(inbox / "2026/May/two.JPG", TWO)
    put(inbox / "nothing.jpg", encode_jpeg(draw()))
    put(inbox / "notes.txt", b"no picture")
    daemon.wait_log("slow.jpg")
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


def test_only_long_gone_files_are_forgotten(inbox, monkeypatch):
    monkeypatch.setattr(watch, "ABSENT_REMEMBERED", 2)
    put(inbox / "new.jpg", ONE)
    captures = watch.watch_captures(inbox, dict.fromkeys("abc"), lambda _: False)
    assert next(each.receipt for each in captures if each.receipt).forgotten == ("a",)


def test_a_folder_past_the_limit_is_refused(inbox, monkeypatch):
    monkeypatch.setattr(limits, "WATCHED_PICTURES", 1)
    put(inbox / "1.jpg", ONE)
    put(inbox / "2.jpg", ONE)
    with pytest.raises(Unavailable, match="more than the limit"):
        next(watch.watch_captures(inbox, {}, lambda _: False))
