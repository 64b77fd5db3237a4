"""`edgesight.watch`, and the model and keys that it and `replay` take."""

import logging
import re
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

import edgesight
from edgesight.config.loading import config_from_table
from edgesight.errors import InputError
from tests.support import system
from tests.support.rtsp import RtspCamera, encode_clip
from tests.support.scene import still_life

SQUARE = "drawbox=80:60:80:120:red:fill,noise=alls=8:allf=t"


@pytest.fixture
def config(colour_model, tmp_path):
    return config_from_table({"models": {"colours": colour_model}}, tmp_path)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode_clip(tmp_path_factory.mktemp("watch") / "red.mp4", "color=gray", options=["-vf", SQUARE])


@pytest.mark.slow
def test_the_documented_relay_closes_when_something_appears(clip, config, tmp_path, monkeypatch):
    page = (system.ROOT / "docs/commands.md").read_text()
    example = re.search(r"(?s)```python\n(import edgesight, gpiozero\n.*?)```", page)[1]
    assert len(re.findall(r"(?m)^.+$", example)) == 5

    def blink(**_):
        raise KeyboardInterrupt

    pins = SimpleNamespace(DigitalOutputDevice=lambda _pin: SimpleNamespace(blink=blink))
    monkeypatch.setitem(sys.modules, "gpiozero", pins)
    example = example.replace('["person"]', '["red"], config=config')
    with RtspCamera(tmp_path, clip) as camera, pytest.raises(KeyboardInterrupt):
        exec(example.replace("rtsp://camera.example/stream", camera.url), {"config": config})


@pytest.mark.slow
def test_it_outlasts_an_outage_tells_no_password_and_leaves_nothing(clip, config, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    threads, children = set(threading.enumerate()), set(psutil.Process().children())
    steps = []
    with RtspCamera(tmp_path, clip, login=("me", "hunter2")) as camera:
        for report in edgesight.watch(camera.url.replace("//", "//me:hunter2@"), config=config):
            if not steps and report.counts:
                steps.append("seen")
                camera.stop()
            elif steps == ["seen"] and report.frame is None:
                steps.append("lost")
                camera.start()
            elif steps == ["seen", "lost"] and report.result and report.result.detections:
                break
    assert "is offline" in caplog.text and "hunter2" not in caplog.text
    system.wait_for(lambda: set(threading.enumerate()) <= threads, 2)
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize(
    ("source", "keys", "cause"),
    [
        (None, {}, "needs a camera's URL"),
        (0, {}, "source: expected a URL or a path"),
        ("rtsp:/me:hunter2@127.0.0.1/s", {}, "source: looks like a mistyped URL"),
        ("rtsp://me:hunter2@/s", {}, "no valid host"),
        ("absent.mp4", {}, "absent.mp4: No such file"),
        ("absent.mp4", {"lables": ["red"]}, 'lables: unknown key; did you mean "labels"'),
        ("absent.mp4", {"zones": {"a": {"polygon": [(0, 0), (1, 1)]}}}, "^zones.a.polygon: a polygon has 3"),
        ("absent.mp4", {"model": "yolox-nanno"}, 'did you mean "yolox-nano"'),
    ],
)
def test_a_wrong_argument_is_refused(source, keys, cause, config):
    with pytest.raises(InputError, match=cause) as raised:
        next(edgesight.watch(source, config=config, **keys))
    assert "hunter2" not in str(raised.value)


def test_replay_takes_a_model_and_a_cameras_keys(clip, config):
    zones = {"left": {"polygon": [(0, 0), (0.6, 0), (0.6, 1), (0, 1)]}}
    reports = list(
        edgesight.replay(clip, config=config, model="colours", labels=("Red",), zones=zones, fps=0)
    )
    assert len(reports) == 21
    assert ("enter", "left") in {(event.type, event.zone) for report in reports for event in report.events}
    assert reports[0].result.to_dict()["model"] == "colours"


@pytest.mark.slow
def test_the_replay_command_needs_no_config_for_a_model_and_a_label(colour_model, tmp_path):
    done = system.edgesight(
        "replay", still_life(tmp_path / "a.jpg"), "-m", colour_model["path"], "--label", "blue"
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert "by colours on" in done.stderr and "dropped by labels" in done.stderr
