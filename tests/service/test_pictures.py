"""Saved pictures, zones' snapshots and privacy masks, as they leave the real daemon."""

import json
import shutil
from contextlib import closing

import av
import cv2
import numpy as np
import pytest
import requests
import tomli_w

from edgesight.errors import Unavailable
from edgesight.pictures.folder import PictureFolder, crop_name, is_own_name, new_name
from tests.pipeline.stage import RED, draw, standing
from tests.soak.parts import SmallDisk
from tests.support.daemon import BASE
from tests.support.system import edgesight, free_port, wait_for

MARKER = (60, 255, 60)
MASK = [[0.3, 0.2], [0.7, 0.2], [0.7, 0.5], [0.3, 0.5]]
CAMERA = {
    "fps": 10,
    "zones": {"right": {"polygon": [[0.6, 0], [1, 0], [1, 1], [0.6, 1]], "dwell": 0.3}},
    "lines": {"door": {"start": [0.5, 1], "end": [0.5, 0], "names": {"left_to_right": "in"}}},
    "refine": {"kind": {"model": "m"}},
    "model": "m",
}


@pytest.fixture
def walk(tmp_path):
    """A red block walks past, and behind, a green marker."""
    (folder := tmp_path / "walk").mkdir()
    for number, x in enumerate(np.linspace(0.1, 0.9, 40)):
        pixels = draw((RED, standing(x, foot=0.95, height=0.5)), (MARKER, (0.3, 0.2, 0.7, 0.5)))
        cv2.imwrite(str(folder / f"{number}.png"), pixels[..., ::-1])
    return folder


def shows_marker(picture):
    pixels = (
        cv2.imdecode(np.frombuffer(picture, np.uint8), cv2.IMREAD_COLOR)
        if isinstance(picture, bytes)
        else picture
    )
    return (np.abs(pixels.astype(int) - MARKER).max(axis=2) < 25).sum() > 3


@pytest.mark.slow
@pytest.mark.parametrize("is_masked", [True, False])
def test_each_event_has_its_picture_and_none_shows_what_is_masked(
    run_daemon, subscriber, colour_model, walk, tmp_path, is_masked
):
    page = f"127.0.0.1:{free_port()}"
    camera = CAMERA | {"source": walk, "loop": True, "privacy_masks": [MASK] * is_masked}
    daemon = run_daemon(models={"m": colour_model}, cameras={"c": camera}, pictures={}, web={"listen": page})
    dwell = subscriber.wait(f"{BASE}/c/event", lambda got: got.json["type"] == "dwell", seconds=90).json

    def fetch(path):
        return requests.get(f"http://{page}/{path}", timeout=30)

    events = [got.json for got in subscriber.received(f"{BASE}/c/event")]
    pictures = [fetch(f"pictures/{event[key]}").content for event in events for key in ("picture", "crop")]
    pictures += [
        fetch("api/preview?camera=c").content,
        fetch("api/live?camera=c&viewer=v").content.partition(b"\n")[2],
    ]
    thumbnails = {each["snapshot"] for each in fetch("api/events").json()["events"]} - {None}
    pictures += [fetch(f"api/snapshot/{serial}").content for serial in thumbnails]
    for name in ("../shed.sqlite3", "%2e%2e/shed.sqlite3", dwell["picture"].replace("-c-", "-d-")):
        assert fetch(f"pictures/{name}").status_code == 404
    subscriber.wait_latest(f"{BASE}/c/refine/kind", "red")
    assert daemon.stop() == 0
    pictures += [path.read_bytes() for path in (tmp_path / "daemon/state/pictures").rglob("*.jpg")]
    pictures += [got.payload for got in subscriber.messages if "snapshot" in got.topic and got.payload]
    assert any(map(shows_marker, pictures)) != is_masked
    assert any(b"green" in got.payload for got in subscriber.received(f"{BASE}/c/result")) != is_masked

    for kind, place in (("cross", "line/door"), ("enter", "zone/right"), ("dwell", "zone/right")):
        told = [got for got in subscriber.messages if got.topic.endswith(("event", f"{place}/snapshot"))]
        index = next(
            n for n, got in enumerate(told) if got.topic.endswith("event") and got.json["type"] == kind
        )
        assert told[index - 1].topic.endswith("snapshot")
    assert (
        subscriber.wait(f"{BASE}/c/line/door/count", lambda got: got.json["left_to_right"]).json["net"] == 1
    )
    subscriber.wait(f"{BASE}/c/zone/right/moving/red", lambda got: got.text == "1")


@pytest.mark.slow
def test_replay_masks_its_video_and_saves_its_pictures_apart(colour_model, walk, tmp_path):
    camera = CAMERA | {"source": "/dev/video0", "privacy_masks": [MASK]}
    tables = {"models": {"m": colour_model}, "cameras": {"c": camera}, "pictures": {"folder": "saved"}}
    (config := tmp_path / "edgesight.toml").write_text(tomli_w.dumps(tables))
    done = edgesight("replay", walk, "-c", config, "--video", tmp_path / "out.mp4")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert {event["type"] for event in events} == {
        "start",
        "refine",
        "cross",
        "enter",
        "dwell",
        "leave",
        "end",
    }
    assert "door: 1 in, 0 right to left, net 1" in done.stderr
    assert [path.name for path in (tmp_path / "saved").iterdir()] == ["replay"]
    assert not any(shows_marker((tmp_path / "saved" / event["picture"]).read_bytes()) for event in events)
    with av.open(tmp_path / "out.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    assert len(frames) == 40
    assert not any(shows_marker(frame[110:190, 200:440]) for frame in frames)  # a track's colour may be green


def save(folder, day, size=1000):
    name = new_name(day * 86_400.0, "Porch/..", "cat")
    folder.save({name: bytes(size // 2), crop_name(name): bytes(size // 2)})
    return name


def test_the_oldest_go_first_and_only_its_own(tmp_path):
    first = save(PictureFolder(tmp_path, 3000, 0), 0)
    strangers = ["notes.jpg", "1970-01-01/holiday.jpg", first.replace("cat", "dog"), f"{first}.bak"]
    for name in strangers:
        shutil.copy(tmp_path / first, tmp_path / name)
    folder = PictureFolder(tmp_path, 3000, 0)
    names = [save(folder, day) for day in (1, 1.5, 2, 3, 4)]
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {*strangers, *names[-3:], *map(crop_name, names[-3:])}
    assert not (tmp_path / "1970-01-02").exists()
    assert not any(map(is_own_name, strangers))


def test_a_clock_that_is_set_back_does_not_cost_the_newest_pictures(tmp_path):
    for day in (900, 901, 902):
        save(PictureFolder(tmp_path, 3000, 0), day)
    folder = PictureFolder(tmp_path, 3000, 0)
    names = [save(folder, day) for day in (5, 950, 4, 950, 3, 2, 2.5)]
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {*names[-3:], *map(crop_name, names[-3:]), "1970-01-03", "1970-01-04"}


def test_a_disk_that_others_have_filled_does_not_wear_the_folder_away(tmp_path):
    for day in range(20):
        save(PictureFolder(tmp_path, 10**9, 0), day)
    folder = PictureFolder(tmp_path, 10**9, reserve=2**62)
    for day in range(20, 120):
        save(folder, day, 600 + 37 * day % 800)
        assert 19_000 < folder.size <= 20_000


def test_the_outbox_keeps_its_room(tmp_path):
    with closing(SmallDisk(tmp_path / "disk")) as disk:
        folder = PictureFolder(disk.outside, 10**9, reserve=1_500_000)
        names = [save(folder, day, 100_000) for day in range(20)]
        assert shutil.disk_usage(disk.outside).free > 1_450_000
        assert (disk.outside / names[-1]).exists()
        with pytest.raises(Unavailable, match="kept for events"):
            save(PictureFolder(disk.outside / "empty", 10**9, reserve=1_900_000), 0)


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_is_a_problem_and_stops_no_event(
    run_daemon, subscriber, colour_model, walk, tmp_path
):
    (tmp_path / "in the way").touch()
    camera = CAMERA | {"source": walk, "loop": True}
    run_daemon(
        models={"m": colour_model}, cameras={"c": camera}, pictures={"folder": tmp_path / "in the way"}
    )
    assert (
        "picture"
        not in subscriber.wait(f"{BASE}/c/event", lambda got: got.json["type"] == "dwell", seconds=90).json
    )
    wait_for(
        lambda: (
            "pictures can't be saved"
            in subscriber.received(f"{BASE}/stats")[-1].json["health"].get("problem", "")
        )
    )
