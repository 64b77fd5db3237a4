"""Alerts, notifications, clips, modes and the report, from the real daemon."""

import csv
import io
from collections import Counter

import av
import numpy as np
import pytest

from edgesight.cameras.picture_formats import decode_still
from tests.alerts.phone import Phone
from tests.device.shed import MASK, SECRET, Shed
from tests.support.browser import chromium
from tests.support.daemon import BASE, Daemon
from tests.support.marker import shows_marker
from tests.support.samples import SSD, sample
from tests.support.scene import still_life
from tests.support.system import edgesight, free_port, wait_for

pytestmark = pytest.mark.slow


PLAYS = """async (url) => {
  const video = Object.assign(document.createElement("video"), { src: url, muted: true, playbackRate: 8 });
  document.body.append(video);
  await video.play();
  await new Promise((resolve) => (video.ontimeupdate = () => video.currentTime > 1 && resolve()));
  video.remove();
  return [video.videoWidth, video.duration];
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def frames_of(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def report_of(daemon, *options):
    return list(
        csv.DictReader(
            edgesight("report", "-c", daemon.config_path, "--csv", "-", *options).stdout.splitlines()
        )
    )


def test_six_people_give_six_of_everything(run_daemon, subscriber, browser):
    page = f"127.0.0.1:{free_port()}"
    with Phone() as phone:
        daemon = run_daemon(
            cameras={
                "room": {"source": sample("one_by_one.mp4"), "realtime": False, "labels": ["person"]},
                "absent": {"source": "absent.mp4"},  # so that it goes on running
            },
            alerts={"visitor": {"camera": "room", "notify": [phone.url]}},
            pictures={"clips": True},
            web={"listen": page},
        )
        subscriber.wait(f"{BASE}/stats", lambda got: got.json["cameras"]["room"].get("ended"), seconds=150)
        subscriber.wait_latest(f"{BASE}/room/visits/person", "6")
        events = [got.json for got in subscriber.received(f"{BASE}/room/event")]
        alerts, ends = ([each for each in events if each["type"] == kind] for kind in ("alert", "end"))
        assert len({each["track"] for each in alerts}) == len(alerts) == len(ends) == len(phone.wait(6)) == 6

    folder = daemon.config_path.with_name("state") / "pictures"
    saved = [decode_still((folder / each["picture"]).read_bytes()).rgb().astype(int) for each in alerts]
    on_mqtt = [got.payload for got in subscriber.received(f"{BASE}/room/alert/visitor/snapshot")]
    for jpegs in (on_mqtt, [each["picture"] for each in phone.received]):
        nearest = [
            np.argmin([np.abs(decode_still(jpeg).rgb() - each).mean() for each in saved]) for jpeg in jpegs
        ]
        assert nearest == list(range(6))

    tab = browser.new_page()
    tab.goto(f"http://{page}/")
    for end in ends:
        width, seconds = tab.evaluate(PLAYS, f"pictures/{end['clip']}")
        assert (width, min(end["duration"], 25) < seconds <= 30) == (512, True)
    tab.locator("#events li.end button").first.click()
    wait_for(lambda: tab.locator("#full-clip").evaluate("video => video.currentTime"))
    assert sum(int(row["count"]) for row in report_of(daemon) if row["kind"] == "visits") == 6
    assert " 6 " in edgesight("report", "-c", daemon.config_path, "--by", "hour").stdout


def test_no_track_of_a_crowd_raises_one_alert_twice(run_daemon, subscriber):
    middle = {"polygon": [[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]]}
    camera = {
        "source": sample("pets09_s2l1.avi"),
        "realtime": False,
        "labels": ["person"],
        "zones": {"middle": middle},
    }
    camera["lines"] = {"gate": {"start": [0.5, 1], "end": [0.5, 0]}}
    alerts = {"zone": {"zone": "middle"}, "line": {"line": "gate"}}
    daemon = run_daemon(
        models={"m": {"path": sample(SSD)}}, cameras={"c": camera}, alerts=alerts, pictures={"clips": True}
    )
    assert daemon.wait() == 0
    subscriber.catch_up()
    events = [got.json for got in subscriber.received(f"{BASE}/c/event")]
    raised = Counter((each["alert"], each["track"]) for each in events if each["type"] == "alert")
    crossings = [each["track"] for each in events if each["type"] == "cross"]
    assert (set(raised.values()), len(crossings) > len(set(crossings)) > 5) == ({1}, True)
    assert {track for name, track in raised if name == "line"} == set(crossings)
    assert sum(
        int(row["count"]) for row in report_of(daemon, "--by", "hour") if row["kind"] == "line"
    ) == len(crossings)
    for end in (each for each in events if each["type"] == "end"):
        times = [
            at
            for at, _ in frames_of(
                (daemon.config_path.with_name("state") / "pictures" / end["clip"]).read_bytes()
            )
        ]
        assert min(end["duration"] - 1, 20) < times[-1] < 30


def test_a_masked_marker_is_in_no_clip_that_is_served(tmp_path, colour_model):
    def visit():
        count = len(shed.events(type="end", label="green"))
        shed.cross()
        wait_for(lambda: len(shed.events(type="end", label="green")) > count)
        return f"pictures/{shed.events(type='end', label='green')[-1]['clip']}"

    with Shed(tmp_path, colour_model, {"privacy_masks": []}, pictures={"clips": True}) as shed:
        parked, before = shed.wait_event(type="start", label="red")["track"], visit()
        assert any(shows_marker(pixels) for _, pixels in frames_of(shed.ask(before).content))
        assert shed.save("privacy_masks", None, [MASK], []).ok
        assert shed.ask(before).status_code == 403
        frames = frames_of(shed.ask(visit()).content)
        assert not any(shows_marker(pixels) for _, pixels in frames)
        shed.camera.show(SECRET)
        shed.ask("api/commands", "POST", json={"camera": "yard", "enabled": False})
        across = shed.ask(
            f"pictures/{shed.wait_event(type='end', track=parked)['clip']}"
        )  # it began before the mask
        assert not any(shows_marker(pixels) for _, pixels in frames_of(across.content))


def test_a_camera_is_on_only_in_its_modes(tmp_path, colour_model):
    with Shed(tmp_path, colour_model) as shed:
        shed.subscriber.wait_latest(f"{BASE}/mode", "home")
        assert shed.patch({"cameras": {"yard": {"modes": ["away"]}}})["ok"]
        shed.wait_event(type="end", reason="disabled")
        assert (shed.shows_secret(), shed.problem()) == (None, "")
        for mode in ("party", "AWAY"):
            shed.subscriber.publish(f"{BASE}/mode/set", mode)
        shed.wait_online()
        shed.restart()
        shed.subscriber.wait_latest(f"{BASE}/mode", "away")


def test_with_no_broker_a_phone_is_told_and_all_is_well(tmp_path, colour_model):
    (inbox := tmp_path / "inbox").mkdir()
    with Phone() as phone:
        tables = {"models": {"m": colour_model}, "cameras": {"=c": {"source": inbox, "watch": True}}}
        with Daemon(
            tmp_path, free_port(), mqtt={"enabled": False}, alerts={"a": {"notify": [phone.url]}}, **tables
        ) as daemon:
            daemon.wait_log("is running")
            still_life(inbox / "1.jpg")
            assert phone.wait(1)[0]["message"] == "Red arrived"
            assert (daemon.stop(), "MQTT" in daemon.log) == (0, False)
    (row,) = report_of(daemon)[-1:]
    assert (row["camera"], row["label"], row["count"], 0 < float(row["watched"]) < 0.01) == (
        "'=c",
        "red",
        "1",
        True,
    )
