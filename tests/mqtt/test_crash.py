"""The real daemon, killed during a broker outage."""

import cv2
import pytest

from edgesight.graph.networks import self_test
from tests.mqtt.device import CAMERA, EVENTS, PORCH, SHED, retained
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import Daemon
from tests.support.scene import still_life
from tests.support.state_file import query
from tests.support.system import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Shapes take turns to cross, and one is always in view."""
    path, size = tmp_path_factory.mktemp("clip") / "shapes.avi", (320, 180)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 20, size)
    for frame in self_test.scene_frames(2 * self_test.CYCLE_FRAMES, size):
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path


def saved_ids(folder):
    rows = query(folder / "state/shed.sqlite3", "SELECT json_extract(payload, '$.id') FROM events")
    return {row[0] for row in rows}


def events_until_now(listener):
    listener.catch_up()
    return [got.json for got in listener.received(EVENTS)]


@pytest.mark.parametrize("outage", ["stop", "freeze"])
def test_every_event_arrives_in_order_after_an_outage_and_a_kill(tmp_path, colour_model, clip, outage):
    porch = CAMERA | {"source": clip, "labels": self_test.LABELS, "loop": True, "fps": 10}
    tables = {"models": {"colours": colour_model}, "cameras": {"porch": porch}}
    with Broker(persistent=True) as broker, Subscriber(broker.port, client_id="logger") as logger:
        with Daemon(tmp_path, broker.port, **tables) as daemon:
            logger.wait(EVENTS, lambda got: got.json["type"] == "cross", seconds=90)
            getattr(broker, outage)()
            earlier = saved_ids(tmp_path)
            wait_for(lambda: len(saved_ids(tmp_path) - earlier) >= 4)
            daemon.kill()
            waiting = saved_ids(tmp_path)
        if outage == "freeze":  # it now passes on events whose acknowledgements the daemon will never see
            broker.thaw()
            logger.wait_latest(f"{SHED}/status", "offline")
            broker.stop()
        broker.start()
        with Daemon(tmp_path, broker.port, **tables) as daemon:
            wait_for(lambda: len({got.json["id"].split("-")[0] for got in logger.received(EVENTS)}) == 2, 90)
            assert daemon.stop() == 0
        logger.wait_latest(f"{SHED}/status", "offline")
        no_camera = tables | {"cameras": {"porch": porch | {"source": tmp_path / "absent.avi"}}}
        with Daemon(tmp_path, broker.port, **no_camera):  # for what a hurried stop may have left
            logger.wait_latest(f"{SHED}/status", "online", seconds=90)
            wait_for(lambda: not saved_ids(tmp_path))
            events = events_until_now(logger)
            totals = retained(broker)[f"{PORCH}/line/gate/count"].json

    once = list({got["id"]: got for got in events}.values())
    assert [got["seq"] for got in once] == list(range(1, len(once) + 1))
    assert waiting <= {got["id"] for got in once}
    assert all(got | {"age": 0} == once[got["seq"] - 1] | {"age": 0} for got in events)
    for opening, closer in (("start", "end"), ("enter", "leave")):
        tracks = [sorted(got["track"] for got in once if got["type"] == kind) for kind in (opening, closer)]
        assert tracks[0] == tracks[1]
    assert totals["left_to_right"] + totals["right_to_left"] == sum(got["type"] == "cross" for got in once)


def test_a_killed_daemon_leaves_its_will_and_is_right_again_at_start(
    run_daemon, subscriber, colour_model, tmp_path
):
    porch = {"source": still_life(tmp_path / "red.jpg"), "loop": True}
    daemon = run_daemon(models={"colours": colour_model}, cameras={"porch": porch})
    subscriber.wait_latest(f"{PORCH}/count/red", "1", seconds=90)
    start = subscriber.wait(EVENTS).json
    daemon.kill()
    subscriber.wait_latest(f"{SHED}/status", "offline")

    (tmp_path / "red.jpg").unlink()
    daemon.start()
    subscriber.wait_latest(f"{SHED}/status", "online")
    assert subscriber.latest(f"{PORCH}/count/red") == "0"
    end = subscriber.wait(EVENTS, lambda got: got.json["type"] == "end").json
    assert (end["track"], end["reason"]) == (start["track"], "crashed")
