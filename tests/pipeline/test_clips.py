"""Real clips and a real camera's death, through `edgesight run` and a broker."""

import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import cv2
import numpy as np
import pytest

from benchmarks.accuracy.runs import Run
from edgesight.cameras.sources.files import read_frames
from edgesight.drawing import colour_of
from edgesight.pipeline.replay import Replay
from tests.pipeline.stage import Stage
from tests.support.daemon import BASE
from tests.support.samples import SSD, sample
from tests.support.scene import still_life
from tests.support.scoring import PETS_CROSSINGS, VISITS, finds_the_visits, mot_scores

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
ROOM = [[0, 0], [1, 0], [1, 1], [0, 1]]


@pytest.fixture
def play(run_daemon, subscriber):
    def run(clip, **keys):
        """The events, the results and the number of inferences."""
        camera = {"source": sample(clip), "fps": 0, "realtime": False, "labels": ["person"]} | keys
        camera = {key: value for key, value in camera.items() if value is not None}
        assert run_daemon(models={"ssd": {"path": sample(SSD)}}, cameras={"cam": camera}).wait(550) == 0
        subscriber.catch_up()
        events, results = (
            [message.json for message in subscriber.received(f"{BASE}/cam/{topic}")]
            for topic in ("event", "result")
        )
        return events, results, subscriber.received(f"{BASE}/stats")[-1].json["models"]["ssd"]["inferences"]

    return run


@pytest.mark.parametrize("fps", [0, None])
def test_six_visits_are_six_tracks(play, fps):
    events, _, inferences = play("one_by_one.mp4", fps=fps, zones={"room": {"polygon": ROOM, "dwell": 16}})
    stays = [(e["type"], e["duration"]) for e in events if e["type"] in ("dwell", "leave", "end")]
    print(stays)
    expected = [
        (kind, pytest.approx(16 if kind == "dwell" else left - came, abs=2.5))
        for came, left in VISITS
        for kind in ["dwell"] * (left - came > 16) + ["leave", "end"]
    ]
    assert stays == expected
    assert all(event["arrived"] for event in events if event["type"] == "start")
    events = [event for event in events if event["type"] in ("start", "end")]
    assert finds_the_visits(events), [(event["type"], event["position"]) for event in events]
    assert inferences <= 350


def test_a_track_doesnt_stay_on_the_table_that_its_object_hid(ssd):
    """SSD takes the table for a person, weakly."""
    pictures = [frame.picture.rgb() for _, frame in islice(read_frames(sample("one_by_one.mp4")), 90)]
    stage = Stage(ssd, rate=5, labels=("person",)).hold(pictures[0], 4)
    assert stage.play(pictures[70::2]).hold(pictures[0], 8).story == ["start", "end"]


def test_small_people_in_a_crowd_are_tracked_and_counted(play):
    pytest.importorskip("motmetrics")
    events, results, inferences = play(
        "pets09_s2l1.avi", lines={"middle": {"start": [0.5, 1], "end": [0.5, 0]}}
    )
    scores = mot_scores(sample("pets09_s2l1_gt.txt"), results)
    assert scores["mota"] >= 0.72
    assert scores["idf1"] >= 0.68
    assert inferences <= 880
    crossings = Counter(event["direction"] for event in events if event["type"] == "cross")
    assert crossings == pytest.approx(PETS_CROSSINGS, abs=2)


def test_a_label_filter_loses_no_car_that_is_tracked_without_it():
    def cars(labels):
        config = Run("cars-from-above", "ssd").config()
        config = replace(
            config, cameras={"camera": replace(config.cameras["camera"], labels=labels, groups={})}
        )
        reports = Replay(sample("cars_from_above.mp4"), config).reports()
        events = (event for _, report in reports for event in report.events)
        return [event.position for event in events if (event.type, event.label) == ("start", "car")]

    unfiltered, filtered = cars(("all",)), cars(("car",))
    assert unfiltered
    assert all(any(abs(start - other) < 2 for other in filtered) for start in unfiltered)


def test_stats_say_what_the_label_filter_dropped(run_daemon, subscriber):
    camera = {"source": sample("cars_from_above.mp4"), "realtime": False, "labels": ["car"]}
    assert run_daemon(models={"ssd": {"path": sample(SSD)}}, cameras={"cam": camera}).wait(550) == 0
    subscriber.catch_up()
    dropped = subscriber.received(f"{BASE}/stats")[-1].json["cameras"]["cam"]["filtered"]["labels"]
    assert max(dropped, key=dropped.get) == "cell phone"


def share_of_box_drawn(jpeg, event):
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int)
    x0, y0, x1, y1 = np.rint(np.multiply(event["box"], np.tile(pixels.shape[1::-1], 2) - 1)).astype(int)
    edges = np.concatenate([pixels[y0:y1, x0], pixels[y0:y1, x1]])
    return (np.abs(edges - colour_of(event["label"])).max(axis=1) < 70).mean()


def test_each_picture_boxes_its_events_track_and_parked_vehicles_are_not_moving(play, subscriber):
    events, _, _ = play(
        "pets09_s2l1.avi",
        fps=5,
        groups={"vehicle": ["car", "truck", "bus"]},
        labels=["person", "vehicle"],
        zones={"middle": {"polygon": [[0.4, 0.3], [0.7, 0.3], [0.7, 0.7], [0.4, 0.7]]}},
        lines={"middle": {"start": [0.5, 1], "end": [0.5, 0]}},
    )
    latest, shares = {}, []
    for got in subscriber.messages:
        latest[got.topic] = got.payload
        if got.topic.endswith("/event") and (
            kind := {"enter": "zone", "cross": "line"}.get(got.json["type"])
        ):
            shares.append(share_of_box_drawn(latest[f"{BASE}/cam/{kind}/middle/snapshot"], got.json))
    print(f"{len(shares)} pictures")
    assert len(shares) > 40 and min(shares) > 0.7
    assert [e["arrived"] for e in events if (e["type"], e["label"]) == ("start", "vehicle")] == [False, False]
    assert [got.text for got in subscriber.received(f"{BASE}/cam/count/vehicle")][-2:] == ["2", "0"]
    assert {got.text for got in subscriber.received(f"{BASE}/cam/moving/vehicle")} == {"0"}


def test_a_camera_that_dies_ends_its_track_and_zeroes_its_counts(
    run_daemon, subscriber, colour_model, tmp_path
):
    still_life(tmp_path / "now.jpg")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        camera = {
            "source": f"http://127.0.0.1:{server.server_port}/now.jpg",
            "zones": {"floor": {"polygon": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]}},
        }
        run_daemon(models={"colours": colour_model}, cameras={"cam": camera})
        subscriber.wait_latest(f"{BASE}/cam/zone/floor/count/red", "1", seconds=90)
        server.shutdown()
    events = [message.json for message in subscriber.wait_count(f"{BASE}/cam/event", 4)]
    assert [event["type"] for event in events] == ["start", "enter", "leave", "end"]
    assert events[-1]["reason"] == "offline"
    for count in ("count/red", "zone/floor/count/red"):
        subscriber.wait_latest(f"{BASE}/cam/{count}", "0")
