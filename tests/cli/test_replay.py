"""`edgesight replay` and `edgesight.replay`."""

import csv
import json
import os
import pty
import subprocess
import termios
import threading
from collections import Counter
from itertools import pairwise

import av
import numpy as np
import psutil
import pytest
import tomli_w

import edgesight as api
from edgesight.cli.replay import as_text
from edgesight.cli.replay_video import LINE, ZONE
from edgesight.drawing import colour_of, encode_jpeg
from edgesight.errors import InputError
from edgesight.graph.networks import self_test
from tests.support.daemon import BASE
from tests.support.samples import BIRDS, SSD, YOLOX, sample
from tests.support.scene import still_life
from tests.support.system import EDGESIGHT, edgesight

pytestmark = pytest.mark.slow


PLACES = {
    "zones": {"right": {"polygon": [[0.6, 0.1], [0.9, 0.1], [0.9, 0.95], [0.6, 0.95]]}},
    "lines": {"middle": {"start": [0.5, 1], "end": [0.5, 0]}},
}
FRAMES, RATE = 100, 10  # red goes right, green goes left, and blue comes in


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "shapes.mkv"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", RATE)
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate = 640, 360, 2_000_000
        for pixels in self_test.scene_frames(FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    return path


@pytest.fixture
def configure(tmp_path, colour_model):
    """Writes a config whose camera has these keys, and a source that replay must never open."""

    def configure(names=("yard",), model=colour_model, **keys):
        camera = {"source": str(tmp_path / "absent.mp4"), "fps": 0, **PLACES, **keys}
        tables = {"device": {"name": "shed", "state_dir": "state"}, "models": {"m": model}}
        path = tmp_path / "replay.toml"
        path.write_text(tomli_w.dumps(tables | {"cameras": dict.fromkeys(names, camera)}))
        return path

    return configure


def events_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def comparable(events):
    """Without what the outbox and the clock add, and with tracks numbered as they appear."""
    numbers = {track: n for n, track in enumerate(dict.fromkeys(event["track"] for event in events))}
    return [event | {"track": numbers[event["track"]], "id": 0, "age": 0, "time": 0} for event in events]


def refusal(*arguments):
    done = edgesight("replay", *arguments)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("name", "keys"),
    [("pets09_s2l1.avi", {"fps": 0}), ("one_by_one.mp4", {"fps": 5, "width": 640, "min_score": 0.6})],
)
def test_it_gives_the_events_that_run_gives(name, keys, run_daemon, subscriber):
    model = {"path": sample(SSD), "backends": ["xnnpack"], "threads": 1, "optimize": False}
    camera = {"source": sample(name), "realtime": False, "labels": ["Person"], **PLACES, **keys}
    daemon = run_daemon(models={"m": model}, cameras={"c": camera})
    replayed = events_of(edgesight("replay", sample(name), "-c", daemon.config_path))
    assert daemon.wait() == 0
    subscriber.catch_up()
    assert {event["type"] for event in replayed} == {"start", "enter", "cross", "leave", "end"}
    assert comparable(replayed) == comparable([got.json for got in subscriber.received(f"{BASE}/c/event")])


def test_it_works_with_no_config():
    sample(YOLOX)
    done = edgesight("replay", sample("tud_campus.mp4"))
    types = Counter(event["type"] for event in events_of(done) if event["label"] == "person")
    assert types["start"] == types["end"] >= 3
    assert "by yolox-nano on" in done.stderr


def test_the_summary_adds_up_and_a_second_run_is_the_same(clip, configure, tmp_path):
    arguments = "replay", clip, "-c", configure(labels=["red", "green"], loop=True), "--seed", 7
    first, second = edgesight(*arguments, "--results", tmp_path / "r.jsonl"), edgesight(*arguments)
    lines = first.stderr.splitlines()
    assert f"Frames analysed: {FRAMES}, over 9.9 s" in lines
    assert "Tracks: 2 (red: 1, green: 1)" in lines
    assert "Visits to zone right: 2 (red: 1, green: 1)" in lines
    assert "Crossings of line middle: 1 left to right, 1 right to left" in lines
    assert any(line.startswith("Detections dropped by labels: ") and "(blue: " in line for line in lines)
    assert [e | {"time": 0} for e in events_of(first)] == [e | {"time": 0} for e in events_of(second)]
    assert not (tmp_path / "state").exists()
    results = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    assert {(result["device"], result["camera"]) for result in results} == {("shed", "yard")}
    assert {found["label"] for result in results for found in result["detections"]} == {"red", "green"}


def test_the_summary_names_the_filter_that_dropped_everything(clip, configure):
    done = edgesight("replay", clip, "-c", configure(min_area=0.5))
    assert events_of(done) == []
    assert "Tracks: 0" in done.stderr and "Detections dropped by min_area: " in done.stderr


def test_a_folder_plays_in_the_order_of_its_numbers(configure, tmp_path):
    (folder := tmp_path / "stills").mkdir()
    for number, pixels in enumerate(self_test.scene_frames(39)):
        (folder / f"{number}.jpg").write_bytes(encode_jpeg(pixels))
    events = events_of(edgesight("replay", folder, "-c", configure(fps=10)))
    assert [event.get("direction") for event in events if event["type"] == "cross"] == ["left_to_right"]
    assert (events[-1]["reason"], events[-1]["position"]) == ("finished", pytest.approx(3.8))


def test_a_classifier_is_summed_up_by_its_classes(configure):
    config = configure(model={"path": str(sample(BIRDS)), "optimize": False}, zones={}, lines={})
    done = edgesight("replay", sample("parrot.jpg"), "-c", config)
    assert events_of(done) == []
    assert "Classes: 1 (Ara macao" in done.stderr


def test_the_table_has_a_row_for_each_event_and_its_cells_stay_text(clip, configure, tmp_path):
    zones = dict.fromkeys(("=1*2", "007", 'gärten, "süd"'), PLACES["zones"]["right"])
    events = events_of(edgesight("replay", clip, "-c", configure(zones=zones), "--csv", tmp_path / "e.csv"))
    assert (tmp_path / "e.csv").read_bytes().startswith(b"\xef\xbb\xbfseq,")
    with (tmp_path / "e.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["zone"] for row in rows} == {"", "'=1*2", "'007", 'gärten, "süd"'}
    assert [(int(row["seq"]), row["type"], row["track"], float(row["x1"])) for row in rows] == [
        (event["seq"], event["type"], event["track"], event["box"][2]) for event in events
    ]
    assert [int(row["frame"]) for row in rows] == [round(event["position"] * RATE) for event in events]


@pytest.mark.parametrize("cell", ["=A1", "+1", "-x", "@SUM(A1)", " =A1", "\tx", "12", "1e5", "3-4", "True"])
def test_what_a_spreadsheet_would_convert_gets_an_apostrophe(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["person", "gate 2", "a1b2c3d4e5f6", "left_to_right", ""])
def test_plain_text_is_left_alone(cell):
    assert as_text(cell) == cell


def pixels_like(bgr, colour):
    return np.abs(bgr.astype(int) - colour).sum(axis=2) < 90


def test_the_video_shows_tracks_zones_and_lines_at_the_clips_pace(clip, configure, tmp_path):
    video = tmp_path / "out.mp4"
    events = events_of(edgesight("replay", clip, "-c", configure(fps=5), "--video", video, "--seed", 1))
    with av.open(str(video)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == ("h264", "yuv420p", 640, 360)
        frames = {round(f.time, 3): f.to_ndarray(format="bgr24") for f in container.decode(video=0)}
    assert [round(b - a, 3) for a, b in pairwise(frames)] == [0.2] * 49
    picture = frames[4.0]  # red has come from the left, along y = 0.25, to x = 0.69
    track = pixels_like(picture, colour_of(events[0]["track"]))
    assert track[36:49, 402:458].mean() > 0.5  # its tag
    trail, line, zone = picture[126:134, 150:300], picture[150:250, 317:323], picture[200:300, 572:578]
    assert np.ptp(trail.astype(int), axis=2).max(axis=0).min() > 15  # the floor is grey
    assert (line[..., 2] - line[..., 0].astype(int)).max(axis=1).min() > (LINE[2] - LINE[0]) / 6
    assert (zone[..., 0] - zone[..., 2].astype(int)).max(axis=1).min() > (ZONE[0] - ZONE[2]) / 6
    content = video.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_the_video_plays_in_a_browser_whatever_the_pictures_sizes(configure, tmp_path):
    pytest.importorskip("playwright")
    from tests.support.browser import chromium

    (folder := tmp_path / "stills").mkdir()
    for number, size in enumerate([(701, 333), (120, 200), (701, 333), (701, 333)]):
        (folder / f"{number}.jpg").write_bytes(encode_jpeg(next(self_test.scene_frames(1, size))))
    events_of(edgesight("replay", folder, "-c", configure(fps=5), "--video", tmp_path / "out.mp4"))
    (tmp_path / "page.html").write_text('<video src="out.mp4" muted autoplay></video>')
    with chromium() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_function("document.querySelector('video').ended")
        shown = page.eval_on_selector("video", "video => [video.videoWidth, video.videoHeight, video.error]")
    assert shown == [700, 332, None]


def test_progress_shows_only_on_a_terminal(clip, configure):
    command = [*EDGESIGHT, "replay", clip, "-c", configure()]
    assert "%|" not in subprocess.run(command, capture_output=True, text=True).stderr
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal):
        shown = b""
        while b"Frames analysed" not in shown:
            shown += os.read(screen, 10_000)
    assert b"%|" in shown and b"of 10 s" in shown


def test_a_clip_that_is_cut_short_gives_what_it_has_and_says_so(clip, configure, tmp_path):
    (cut := tmp_path / "cut.mkv").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    done = edgesight("replay", cut, "-c", configure(), "--video", tmp_path / "out.mp4")
    types = Counter(json.loads(line)["type"] for line in done.stdout.splitlines())
    assert done.returncode == 2 and "cut short" in done.stderr.splitlines()[-1]
    assert types["start"] == types["end"] > 0
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert f"Frames analysed: {len(list(container.decode(video=0)))}," in done.stderr


def test_one_of_several_cameras_must_be_named(clip, configure):
    config = configure(names=("yard", "porch"))
    assert "name one: yard, porch" in refusal(clip, "-c", config)
    assert 'did you mean "porch"' in refusal(clip, "-c", config, "--camera", "proch")
    assert events_of(edgesight("replay", clip, "-c", config, "--camera", "porch"))[0]["camera"] == "porch"


def test_what_is_no_recording_is_refused(tmp_path):
    (tmp_path / "notes.mp4").write_text("not a video")
    assert "No such file" in refusal(tmp_path / "absent.mp4")
    assert "not a picture or video" in refusal(tmp_path / "notes.mp4")
    assert "no pictures in this folder" in refusal(tmp_path)
    message = refusal("rtsp://admin:hunter2@127.0.0.1:1/live")
    assert "not a live camera" in message and "hunter2" not in message


def test_no_input_is_overwritten_and_a_refusal_replaces_no_output(configure, tmp_path):
    picture, table = still_life(tmp_path / "a.jpg"), tmp_path / "e.csv"
    config, before = configure(labels=["rde"]), picture.read_bytes()
    table.write_text("last week's")
    (tmp_path / "link.mp4").symlink_to(picture)
    assert "in use as an input" in refusal(picture, "-c", config, "--video", tmp_path / "link.mp4")
    assert "in use as an input" in refusal(picture, "-c", config, "--results", config)
    assert "in use as another output" in refusal(picture, "-c", config, "--csv", table, "--results", table)
    assert "folder doesn't exist" in refusal(picture, "-c", config, "--csv", tmp_path / "absent/e.csv")
    assert 'has no label "rde"' in refusal(picture, "-c", config, "--csv", table)
    assert (picture.read_bytes(), table.read_text()) == (before, "last week's")


def test_from_python_it_yields_a_report_for_each_frame_and_one_to_end(clip, configure):
    reports = list(api.replay(clip, config=configure(), seed=3))
    assert [report.frame for report in reports] == [*range(FRAMES), None]
    assert {event.reason for event in reports[-1].events if event.type == "end"} == {"finished"}
    printed = events_of(edgesight("replay", clip, "-c", configure(), "--seed", 3))
    assert [(event.type, event.track) for report in reports for event in report.events] == [
        (event["type"], event["track"]) for event in printed
    ]
    with pytest.raises(InputError, match="No such file"):
        next(api.replay(clip.with_name("absent.mp4")))


def test_from_python_leaving_early_leaves_no_worker_or_reader(clip, configure):
    before = psutil.Process().children()
    reports = api.replay(clip, config=configure())
    next(reports)
    assert psutil.Process().children() != before
    reports.close()
    assert psutil.Process().children() == before
    assert "camera yard" not in [thread.name for thread in threading.enumerate()]
