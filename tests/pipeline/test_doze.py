"""When a pipeline lets its camera doze, and that real clips give the same events if it does."""

import subprocess

import cv2
import pytest
import requests

from edgesight.cameras.frame import RgbPicture
from edgesight.config.loading import config_from_table
from edgesight.config.schema import StateConfig, ZoneConfig
from edgesight.errors import InputError
from edgesight.pipeline.replay import Replay
from tests.cameras.test_doze import ENCODINGS, encode
from tests.pipeline.stage import BLUE, RED, Stage, draw, standing, walk
from tests.support.daemon import BASE
from tests.support.rtsp import RtspCamera
from tests.support.samples import YOLOX, sample
from tests.support.system import free_port, tool, wait_for

EMPTY, PARKED = draw(), draw((RED, standing(0.5)))
MIDDLE = ((0.35, 0.5), (0.65, 0.5), (0.65, 1.0), (0.35, 1.0))


def may_doze(stage, pixels):
    return stage.pipeline.is_idle and stage.pipeline.is_unchanged(RgbPicture(pixels))


def test_what_moves_keeps_it_awake_and_what_is_parked_doesnt(colours):
    stage = Stage(colours)
    assert not stage.pipeline.is_idle
    assert may_doze(stage.hold(EMPTY, 1), EMPTY)
    assert not may_doze(stage, PARKED)
    assert may_doze(stage, EMPTY)  # asking changed nothing
    assert not stage.play(walk(0.1, 0.5, 20)).pipeline.is_idle
    assert may_doze(stage.hold(PARKED, 6), PARKED)
    assert not may_doze(stage, EMPTY)
    assert not may_doze(stage, draw((RED, standing(0.5)), (BLUE, standing(0.2, width=0.03, height=0.06))))
    assert not stage.finish().pipeline.is_idle


def test_it_stays_awake_for_a_while_after_a_visit(colours):
    """Or the visit's large packets would be learnt as those of a quiet scene, and hide the next visit."""
    stage = Stage(colours).hold(EMPTY, 3).hold(PARKED, 1)
    while "end" not in stage.story:
        stage.hold(EMPTY, 0.2)
    assert not stage.hold(EMPTY, 1).pipeline.is_idle
    assert stage.hold(EMPTY, 2).pipeline.is_idle


@pytest.mark.parametrize(("looks", "is_idle"), [(3, False), (10, True)])
def test_scenery_that_stays_tentative_doesnt_keep_it_awake(colours, looks, is_idle):
    pipeline = Stage(colours).hold(PARKED, 6).pipeline._own
    (track,) = pipeline._tracker.tracks
    track.id, track.checks, track.hit_streak = None, looks, 0
    assert pipeline._scheduler.is_idle([track], 6) == is_idle


def test_a_running_dwell_keeps_it_awake(colours):
    stage = Stage(colours, zones={"mat": ZoneConfig(polygon=MIDDLE, dwell=10)}).hold(PARKED, 8)
    assert not stage.pipeline.is_idle
    assert stage.hold(PARKED, 3).pipeline.is_idle
    assert stage.story[-1] == "dwell"


def test_a_masked_change_doesnt_wake_it(colours):
    assert may_doze(
        Stage(colours, motion_masks=(((0, 0), (1, 0), (1, 0.9), (0, 0.9)),)).hold(EMPTY, 1), PARKED
    )


def clock(second):
    return cv2.putText(draw(), str(second % 10), (10, 22), cv2.FONT_HERSHEY_PLAIN, 1, (255, 255, 255), 2)


@pytest.mark.parametrize("model", ["colours", "birds"])
def test_a_clock_in_the_corner_is_soon_no_change(request, model):
    stage = Stage(request.getfixturevalue(model))
    for second in range(12):
        stage.hold(clock(second), 1)
    assert may_doze(stage, clock(12))
    assert not may_doze(stage, PARKED)


def test_a_state_wakes_it_for_a_change_too_small_to_be_motion(birds):
    box = (0.5, 0.5, 0.52, 0.52)
    lamp = draw(((140, 120, 40), box))
    assert may_doze(Stage(birds).hold(EMPTY, 3), lamp)
    stage = Stage(birds, states={"lamp": StateConfig(model="second", box=box)}).hold(EMPTY, 3)
    assert may_doze(stage, EMPTY)
    assert not may_doze(stage, lamp)


def test_it_is_refused_without_motion(tmp_path):
    with pytest.raises(InputError, match=r"cameras\.a\.doze.*motion = false"):
        config_from_table(
            {"cameras": {"a": {"source": "/dev/video0", "doze": True, "motion": False}}}, tmp_path
        )


def replayed(clip, folder, **keys):
    camera = {"source": str(clip), "labels": ["person"]} | keys
    config = config_from_table(
        {"models": {"m": {"path": str(sample(YOLOX))}}, "cameras": {"a": camera}}, folder
    )
    reports = [
        (frame and frame.is_dozing, report) for frame, report in Replay(clip, config, seed=1).reports()
    ]
    events = [(e.type, e.track, e.direction, e.position) for _, report in reports for e in report.events]
    return events, sum(bool(is_dozing) for is_dozing, _ in reports)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_visits_give_the_same_events(tmp_path):
    (awake, _), (dozing, keys) = (
        replayed(sample("one_by_one.mp4"), tmp_path, doze=on) for on in (False, True)
    )
    assert [event[0] for event in dozing] == [event[0] for event in awake]
    assert [event[-1] for event in dozing] == pytest.approx([event[-1] for event in awake], abs=1.5)
    assert len(dozing) == 12
    assert keys > 10


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_street_that_falls_still_gives_the_same_crossings(tmp_path):
    """The first 20 s of PETS, frozen for 12 s at its start and again in its middle."""
    pauses = "trim=end_frame=200,loop=120:1:100,tpad=start_mode=clone:start_duration=12,setpts=N/10/TB"
    video = ["-vf", pauses, "-c:v", "libx264", "-preset", "ultrafast", "-g", "20", clip := tmp_path / "a.mp4"]
    subprocess.run(
        [tool("ffmpeg"), "-nostdin", "-v", "error", "-i", sample("pets09_s2l1.avi"), *video], check=True
    )
    lines = {"middle": {"start": [0.5, 1], "end": [0.5, 0]}}
    (awake, _), (dozing, keys) = (replayed(clip, tmp_path, lines=lines, doze=on) for on in (False, True))
    # The background is learnt from other frames, and so the crops and the model's answers differ a little.
    usual, found = ([event[2:] for event in events if event[0] == "cross"] for events in (awake, dozing))
    is_found = [any(way == other and abs(at - then) < 1 for other, then in found) for way, at in usual]
    differing = is_found.count(False) + len(found) - is_found.count(True)
    assert max(len(usual), len(found)) >= 4 and differing <= 1
    assert keys > 3


@pytest.mark.slow
def test_the_daemon_dozes_until_its_page_is_watched(run_daemon, subscriber, colour_model, tmp_path):
    clip, port = encode(tmp_path / "still.mp4", ENCODINGS["plain.mp4"], range(0), seconds=4), free_port()

    def camera_stats():
        stats = subscriber.received(f"{BASE}/stats")
        return stats[-1].json["cameras"]["yard"] if stats else {}

    with RtspCamera(tmp_path, clip) as camera:
        cameras = {"yard": {"source": camera.url, "doze": True}}
        run_daemon(models={"m": colour_model}, cameras=cameras, web={"listen": f"127.0.0.1:{port}"})
        wait_for(lambda: camera_stats().get("dozing") and camera_stats()["dozed"], 90)
        assert camera_stats()["online"]

        def watch():
            requests.get(
                f"http://127.0.0.1:{port}/api/live?camera=yard&viewer=a", timeout=10
            ).raise_for_status()
            return not camera_stats()["dozing"]

        wait_for(watch)
        wait_for(lambda: camera_stats()["dozing"])
