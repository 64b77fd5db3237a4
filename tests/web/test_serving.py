"""Pictures, events and metrics, and what bounds their cost."""

import select
import socket
import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgesight import limits
from edgesight.cameras.frame import RgbPicture
from edgesight.cameras.picture_formats import decode_still
from edgesight.config.schema import CameraConfig
from edgesight.device.state import Feed
from edgesight.values.results import Report
from edgesight.web import live, routes
from edgesight.web.server import WebServer
from tests.support.system import is_listening, wait_for
from tests.web.site import BOX, CAT, SquareOutliner, event, result, unpack

LIVE_REQUEST = b"GET /api/live?camera=porch&viewer=bob HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def encodings(monkeypatch):
    """The thread on which each picture was encoded."""
    threads, encode = [], cv2.imencode
    monkeypatch.setattr(cv2, "imencode", lambda *a: threads.append(threading.current_thread()) or encode(*a))
    return threads


def connect(site):
    return socket.create_connection(("127.0.0.1", site.port), timeout=30)


def test_nothing_is_encoded_until_asked_for_and_then_only_once(site, encodings):
    for _ in range(20):
        site.show(result=result(detections=(CAT,)), events=(event(),))
    site.ask("api/state"), site.ask("metrics")
    assert encodings == []
    assert unpack(site.watch("ann"))[1] == unpack(site.watch("bob"))[1]
    assert len(encodings) == 1
    assert threading.current_thread() not in encodings


def test_a_still_scene_shows_its_newest_picture_and_the_boxes_last_believed(site):
    site.show(result=result(detections=(CAT,)), motion=(BOX,))
    site.show(picture=RgbPicture(np.zeros((1440, 2560, 3), np.uint8)))
    scene, jpeg = unpack(site.watch())
    assert [found["box"] for found in scene["result"]["detections"]] == [list(BOX)]
    assert scene["motion"] == []
    assert decode_still(jpeg).rgb().shape == (720, 1280, 3)


def test_a_viewer_skips_to_the_newest_frame_and_never_gets_one_twice(site, monkeypatch):
    monkeypatch.setattr(routes, "WAIT_SECONDS", 0.05)
    site.show()
    first, _ = unpack(site.watch())
    assert site.watch(seen=first["serial"]).status_code == 204
    for frame in range(1, 6):
        site.show(result=result(frame=frame))
    assert unpack(site.watch(seen=first["serial"]))[0]["result"]["frame"] == 5


def test_a_camera_that_stops_leaves_no_picture_or_boxes_behind(site):
    site.show(result=result(detections=(CAT,)))
    site.server.take(Feed("porch"), None, Report())
    assert site.ask("api/preview?camera=porch").status_code == 204
    site.show()
    assert unpack(site.watch())[0]["result"] is None


def test_viewers_are_bounded_and_one_that_leaves_makes_room(make_site, monkeypatch):
    site = make_site(max_viewers=2)
    site.show()
    monkeypatch.setattr(live, "VIEWER_TIMEOUT", 600)
    assert [site.watch(name).status_code for name in ("ann", "bob", "cy", "ann")] == [200, 200, 429, 200]
    monkeypatch.setattr(live, "VIEWER_TIMEOUT", 0)
    assert [site.watch(name).status_code for name in ("bob", "cy")] == [200, 200]


def test_events_are_bounded_and_an_end_keeps_its_tracks_picture(site):
    pixels = np.zeros((1080, 1920, 3), np.uint8)
    pixels[1000:, 1800:] = 255
    site.show(events=[event(track=f"t{number}") for number in range(600)])
    site.show(picture=RgbPicture(pixels), events=[event(track="corner", box=(0.94, 0.93, 1, 1))])
    site.server.take(Feed("porch"), None, Report(events=(event("end", track="corner", reason="offline"),)))
    end, start, *older = site.ask("api/events?count=999").json()["events"]
    assert (end["type"], start["type"], len(older) + 2) == ("end", "start", limits.WEB_EVENTS)
    cutout = decode_still(site.ask(f"api/snapshot/{end['snapshot']}").content).rgb()
    assert cutout.shape == (160, 160, 3)
    assert (cutout[0, 0, 0], cutout[-1, -1, 0]) == (0, 255)


def test_metrics_parse_whatever_a_camera_is_called(site):
    name = 'say "cheese" \\ é'
    site.config = replace(site.config, cameras={name: CameraConfig(source="a.jpg")})
    families = list(text_string_to_metric_families(site.ask("metrics").text))
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert all(family.documentation and family.type in ("gauge", "counter") for family in families)
    assert values["edgesight_camera_dropped_frames_total", name] == 3
    assert values["edgesight_camera_stage_seconds", name, "motion"] == 0.002
    assert values["edgesight_model_backend_info", "xnnpack", "coco"] == 1
    assert values["edgesight_temperature_celsius", "cpu"] == 51.5
    assert values["edgesight_outbox_events",] == 4


def test_a_busy_camera_pushes_out_no_event_of_a_quiet_one(site):
    site.show("quiet", events=[event()])
    site.show(events=[event()] * 2 * limits.WEB_EVENTS)
    assert len(site.ask("api/events?camera=quiet").json()["events"]) == 1


def test_only_a_picture_that_the_viewer_may_be_showing_is_outlined(site):
    site.promptable = SquareOutliner()
    serials = []
    for _ in range(3):
        site.show()
        serials.append(unpack(site.watch())[0]["serial"])
    assert [site.outline(serial).status_code for serial in serials] == [410, 200, 200]
    assert site.outline(serials[-1], viewer="bob").status_code == 410


def test_bad_requests_are_refused(site):
    site.show()
    assert {site.outline(1, inside).status_code for inside in ([], [[2, 0]], [["a", 0]], [[0]], 3)} == {400}
    assert site.outline(1).status_code == 404
    assert site.ask("api/live").status_code == site.watch(seen="a").status_code == 400
    assert site.ask("api/outline", "POST", data=b"x" * 2 * limits.WEB_BODY_BYTES).status_code == 413
    assert site.ask("", headers={"Cookie": "x" * limits.WEB_HEADER_BYTES}).status_code == 431


@pytest.mark.slow
def test_a_request_that_trickles_in_is_cut_off(make_site, monkeypatch):
    monkeypatch.setattr(limits, "WEB_TIMEOUT_SECONDS", 1)
    with connect(make_site()) as client:

        def is_cut_off():
            with suppress(ConnectionError):
                client.send(b"G")
            return select.select([client], [], [], 0.1)[0]

        assert wait_for(is_cut_off)


@pytest.mark.slow
def test_a_viewer_that_stops_reading_holds_up_nobody_and_is_dropped(make_site, monkeypatch):
    monkeypatch.setattr(limits, "WEB_TIMEOUT_SECONDS", 1)
    site = make_site()
    noise = RgbPicture(np.random.default_rng(1).integers(256, size=(720, 1280, 3), dtype=np.uint8))
    site.show(picture=noise)
    with connect(site) as stuck:
        stuck.sendall(LIVE_REQUEST * 40)
        stuck.recv(1)
        site.show(result=result(frame=7), picture=noise)
        assert unpack(site.watch())[0]["result"]["frame"] == 7

        def is_dropped():
            try:
                stuck.send(b"\n")
            except ConnectionError:
                return True

        assert wait_for(is_dropped)


def test_connections_past_the_limit_wait_their_turn(make_site):
    site = make_site(max_viewers=1)
    with ExitStack() as idle:
        for _ in range(40):
            idle.enter_context(connect(site))
        late = connect(site)
        late.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert not select.select([late], [], [], 0.3)[0]
    with late:
        assert late.recv(12) == b"HTTP/1.1 200"


def test_closing_frees_viewers_threads_and_the_port(make_site, monkeypatch):
    monkeypatch.setattr(routes, "WAIT_SECONDS", 600)
    before = set(threading.enumerate())
    site = make_site()
    with connect(site) as viewer:
        viewer.sendall(LIVE_REQUEST)
        site.ask("healthz")
        site.server.close()
        assert not is_listening(site.port)
        wait_for(lambda: set(threading.enumerate()) <= before)
        site.start()
    assert site.ask("healthz").ok


def test_a_port_in_use_is_logged_once_however_often_it_is_tried(site, caplog):
    with closing(WebServer(site.config.web, site)) as second:
        second.listen()
        second.listen()
        assert not second.stats().listening
    assert caplog.text.count("Address already in use") == 1
