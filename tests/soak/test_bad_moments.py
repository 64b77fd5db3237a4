"""Reloads and stops at the worst moments, and what they leave behind."""

import shutil
import signal
import struct
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import tflite

from edgesight.config.loading import config_from_table
from edgesight.service import camera as camera_module
from edgesight.service.daemon import Daemon
from tests.soak.parts import SmallDisk
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.scene import still_life
from tests.support.system import wait_for
from tests.web.yard import Yard

pytestmark = pytest.mark.slow


EVENTS = f"{BASE}/+/event"
BUILTIN_CODE_FIELD = 10


@pytest.fixture
def tables(colour_model, tmp_path):
    camera = {"source": str(still_life(tmp_path / "red.jpg")), "loop": True, "fps": 10, "motion": False}
    return {"models": {"m": dict(colour_model)}, "cameras": {"c": camera | {"model": "m"}}}


@pytest.fixture
def unrunnable(colour_model, tmp_path):
    """A model that passes `check`, but has an operator that no runtime knows."""
    data = bytearray(Path(colour_model["path"]).read_bytes())
    code = tflite.Model.GetRootAs(data).OperatorCodes(0)._tab
    struct.pack_into("<i", data, code.Pos + code.Offset(BUILTIN_CODE_FIELD), 9999)
    (path := tmp_path / "unrunnable.tflite").write_bytes(data)
    return path


def wait_for_more(subscriber, topic, count=3):
    subscriber.wait_count(topic, len(subscriber.received(topic)) + count)


def reload_while_the_worker_hangs(daemon, subscriber, tables):
    subscriber.wait(EVENTS)
    (worker,) = daemon.children()
    worker.send_signal(signal.SIGSTOP)
    wait_for_more(subscriber, f"{BASE}/stats", 4)  # time for a frame to reach it
    tables["cameras"]["c"]["flip"] = "both"
    daemon.reload(**tables)
    subscriber.wait(f"{BASE}/stats", lambda got: not got.json["cameras"])
    return worker


def test_a_reload_outlasts_a_hung_worker(run_daemon, subscriber, tables):
    tables["models"]["m"]["deadline"] = 600
    daemon = run_daemon(**tables)
    reload_while_the_worker_hangs(daemon, subscriber, tables).kill()
    story = [got.json.get("reason", "start") for got in subscriber.wait_count(EVENTS, 3)]
    assert story == ["start", "reloaded", "start"]


def test_sigterm_cuts_short_a_reload_that_waits_for_a_hung_worker(run_daemon, subscriber, tables):
    tables["models"]["m"]["deadline"] = 600
    daemon = run_daemon(**tables)
    worker = reload_while_the_worker_hangs(daemon, subscriber, tables)
    assert daemon.stop() == 0
    assert not psutil.wait_procs([worker], timeout=10)[1]
    assert subscriber.wait_count(EVENTS, 2)[1].json["type"] == "end"
    assert "is reloaded" not in daemon.log


def test_a_camera_that_is_stuck_in_a_reload_stops_the_watchdog_pings(broker, tables, tmp_path, monkeypatch):
    tables["models"]["m"]["deadline"] = 600
    tables |= {"device": {"state_dir": "state"}, "mqtt": {"host": "127.0.0.1", "port": broker.port}}
    with closing(Daemon(config_from_table(tables, tmp_path))) as daemon:
        daemon.start()
        wait_for(lambda: daemon.stats().cameras["c"].frames)
        psutil.Process(*daemon.models.by_name["m"].worker_pids()).suspend()
        monkeypatch.setattr(camera_module, "STALL_SECONDS", 1)
        monkeypatch.setattr(camera_module, "STALL_INFERENCES", 0)
        wait_for(daemon.is_stalled)
        tables["cameras"]["c"]["flip"] = "both"
        daemon.retire(config_from_table(tables, tmp_path))
        assert daemon.is_stalled()


def test_reloading_an_unrunnable_model_twice_still_goes_back(run_daemon, subscriber, tables, unrunnable):
    daemon = run_daemon(**tables)
    subscriber.wait(EVENTS)
    daemon.reload(**tables | {"models": {"m": {"path": unrunnable}}})
    daemon.wait_log("is reloaded")
    daemon.reload()
    daemon.wait_log("the old one is put back")
    wait_for_more(subscriber, f"{BASE}/c/result")


def test_a_model_file_replaced_by_an_unrunnable_one_stops_nothing_else(
    run_daemon, subscriber, tables, unrunnable
):
    sound, path = tables["models"]["m"]["path"], unrunnable.with_name("other.tflite")
    tables["models"]["other"] = tables["models"]["m"] | {"path": shutil.copyfile(sound, path)}
    tables["cameras"]["d"] = tables["cameras"]["c"] | {"model": "other"}
    daemon = run_daemon(**tables)
    subscriber.wait(f"{BASE}/d/result")
    shutil.copyfile(unrunnable, path)
    daemon.reload()
    daemon.wait_log("out of use until the next reload")
    wait_for_more(subscriber, f"{BASE}/c/result")
    shutil.copyfile(sound, path)
    daemon.reload()
    wait_for_more(subscriber, f"{BASE}/d/result")


def test_a_save_on_the_page_leaves_a_model_running_whose_file_is_overwritten(colour_model, tmp_path):
    path = shutil.copyfile(colour_model["path"], tmp_path / "colours.tflite")
    with Yard(tmp_path, colour_model | {"path": path}) as yard:
        start = yard.wait_event(type="start")
        path.write_bytes(b"half a copy")
        assert yard.save("zones", "all", {"polygon": [[0, 0], [1, 0], [1, 1], [0, 1]]}).ok
        assert yard.wait_event(type="enter")["track"] == start["track"]


def test_new_broker_keys_on_a_full_disk_lose_no_event(run_daemon, broker, subscriber, tables, tmp_path):
    with closing(SmallDisk(tmp_path / "daemon/state")) as disk:
        daemon = run_daemon(**tables, prefix=disk.prefix)
        subscriber.wait(EVENTS)
        disk.fill()
        tables["cameras"]["c"]["flip"] = "both"
        daemon.reload(**tables, mqtt={"keepalive": 20})
        events = [got.json for got in subscriber.wait_count(EVENTS, 3)]
    story = [(event["seq"], event.get("reason", "start")) for event in events]
    assert story == [(1, "start"), (2, "reloaded"), (3, "start")]


def test_closed_decoders_are_given_back(run_daemon, subscriber, tables, tmp_path):
    def memory_mb():
        memory = psutil.Process(daemon.process.pid).memory_info()
        return (memory.rss - memory.shared) / 2**20

    with RtspCamera(tmp_path, encode_clip(tmp_path / "red.mp4", size="1920x1080", rate=4)) as camera:
        tables["cameras"]["c"] = {"source": camera.url, "motion": False}
        daemon = run_daemon(**tables)
        subscriber.wait(EVENTS)
        at_first = memory_mb()
        for reloads in range(1, 6):
            tables["cameras"]["c"]["rotate"] = 180 * (reloads % 2)
            daemon.reload(**tables)
            subscriber.wait_count(EVENTS, 1 + 2 * reloads)
        wait_for(lambda: memory_mb() < at_first + 10)
