"""A watched folder's accounts, order and times, on a clock that the test moves."""

import os
import time
from types import SimpleNamespace

import pytest

from edgesight import limits
from edgesight.cameras.sources import dating, listing, watch
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from tests.cameras.test_files import claiming_size
from tests.pipeline.stage import draw, walk
from tests.support.trail import DAY, film, photo, put

PLAIN = photo(draw())


class Watcher:
    """Takes a folder's frames as the daemon does. Its pauses take no time."""

    def __init__(self, path, monkeypatch):
        self.path, self.clock = path, 1.0
        monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: self.clock, time=time.time))
        self.start()

    def start(self, analysed=()):
        self.folder = watch.WatchedFolder(CameraConfig(source=str(self.path), watch=True), analysed)
        self._captures = self.folder.captures(self.pause)

    def pause(self, seconds):
        self.clock += seconds
        return False

    def origins(self, seconds, *, works=True):
        until = self.clock + seconds
        while self.clock < until:
            if origin := next(self._captures).origin:
                origin.on_done(works)
                yield origin

    def run(self, seconds=6, **options):
        return list(self.origins(seconds, **options))


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    (tmp_path / "inbox").mkdir()
    return Watcher(tmp_path / "inbox", monkeypatch)


def test_every_file_is_accounted_for(watcher, tmp_path):
    inbox, old = watcher.path, time.time() - DAY
    for name in ("a.jpg", "b.jfif", "deep/er/c.JPG"):
        put(inbox / name, PLAIN)
    for name in ("a.dng", "a.xmp", "log.txt", "Thumbs.db", ".DS_Store", "@eaDir/a.jpg/thumb.jpg"):
        put(inbox / name, PLAIN)
    (inbox / "latest").symlink_to("deep")
    watcher.run()
    assert (watcher.folder.counts, watcher.folder.problem) == (
        {"analysed": 3, "waiting": 0, "ignored": 7},
        None,
    )

    put(inbox / "phone.heic", b"ftypheic")
    put(inbox / "cut.jpg", PLAIN[:900], old)
    put(inbox / "noise.mp4", b"noise" * 100, old)
    put(inbox / "huge.jpg", claiming_size(20000))
    put(inbox / "arriving.jpg", PLAIN[:900])
    put(tmp_path / "elsewhere/d.jpg", PLAIN)
    (inbox / "other").symlink_to(tmp_path / "elsewhere")
    (inbox / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(inbox / "pipe.jpg")
    assert watcher.run() == []
    faults = {"unsupported": 1, "damaged": 2, "too_large": 1, "linked": 1, "unreadable": 2}
    assert watcher.folder.counts == {"analysed": 3, "waiting": 1, "ignored": 7, **faults}
    for words in (
        "2 damaged (cut.jpg: ",
        "1 too large (huge.jpg: the picture is over the limit of 110,000,000",
        "phone.heic",
        "(other: ",
    ):
        assert words in watcher.folder.problem

    watcher.run(25)  # the upload was never finished
    assert (watcher.folder.counts["waiting"], watcher.folder.counts["damaged"]) == (0, 3)
    for name in "phone.heic cut.jpg noise.mp4 huge.jpg arriving.jpg other dangling.jpg pipe.jpg".split():  # noqa: SIM905
        (inbox / name).unlink()
    watcher.run()
    assert watcher.folder.problem is None


def test_a_file_whose_analysis_fails_is_counted(watcher):
    put(watcher.path / "a.jpg", PLAIN)
    assert len(watcher.run(works=False)) == 1
    assert watcher.folder.counts == {"analysed": 0, "waiting": 0, "ignored": 0, "failed": 1}


@pytest.mark.parametrize("suffix", ["mp4", "mov", "avi", "mkv"])
def test_a_video_waits_until_it_is_whole_and_its_last_frame_has_the_receipt(watcher, tmp_path, suffix):
    content = film(tmp_path / f"a.{suffix}", walk(0.2, 0.8, 40), options=["-movflags", "faststart"])
    put(watcher.path / f"a.{suffix}", content[: len(content) // 2])
    assert watcher.run(60) == []
    assert (watcher.folder.counts["waiting"], watcher.folder.problem) == (1, None)
    put(watcher.path / f"a.{suffix}", content)
    origins = watcher.run()
    assert [(o.is_first, o.is_last, bool(o.receipt)) for o in origins] == [
        (True, False, False),
        *[(False, False, False)] * 18,
        (False, True, True),
    ]
    assert origins[-1].taken - origins[0].taken == pytest.approx(3.8)
    assert {origin.age for origin in origins} == {0}
    assert watcher.folder.counts["analysed"] == 1


def test_a_video_that_stays_cut_short_gives_what_it_has(watcher, tmp_path, caplog):
    content = film(tmp_path / "a.avi", walk(0.2, 0.8, 40))
    put(watcher.path / "a.avi", content[: len(content) // 2], time.time() - DAY)
    origins = watcher.run()
    assert 5 < len(origins) < 15 and origins[-1].receipt
    assert "a.avi: the video is damaged or cut short" in caplog.text


def test_a_slow_scan_does_not_delay_the_next(watcher, monkeypatch):
    def spinning_up(folder):
        watcher.clock += 12
        monkeypatch.setattr(watch, "scan", listing.scan)
        return listing.scan(folder)

    for name in ("first scan.jpg", "later scan.jpg"):
        monkeypatch.setattr(watch, "scan", spinning_up)
        watcher.run(5)
        put(watcher.path / name, PLAIN)
        assert [origin.path for origin in watcher.run(4)] == [name]


def test_a_folder_that_is_always_slow_is_scanned_less_often(watcher, monkeypatch):
    scans = []

    def large(folder):
        watcher.clock += 0.5
        scans.append(folder)
        return listing.scan(folder)

    monkeypatch.setattr(watch, "scan", large)
    watcher.run(100)
    assert 8 < len(scans) < 15


@pytest.mark.parametrize(
    ("stamp_age", "file_age", "is_watching", "time_age", "is_news"),
    [
        pytest.param(40, 0, True, 40, True, id="a slow upload"),
        pytest.param(None, 0, True, 0, True, id="an upload with no EXIF"),
        pytest.param(5 * 3600, 0, True, 0, True, id="an upload from a zone behind"),
        pytest.param(-5 * 3600, 0, True, 0, True, id="an upload from a zone ahead"),
        pytest.param(9000 * DAY, 0, True, 0, True, id="an upload from a clock that was never set"),
        pytest.param(None, 90, True, 90, True, id="an upload to a server that is behind"),
        pytest.param(None, -90, True, 0, True, id="an upload to a server that is ahead"),
        pytest.param(200 * DAY, 100 * DAY, True, 200 * DAY, False, id="an old file is moved in"),
        pytest.param(200 * DAY, 0, True, 200 * DAY, False, id="an old file is copied in"),
        pytest.param(None, 200 * DAY, True, 200 * DAY, False, id="an old file with no EXIF"),
        pytest.param(200 * DAY, 0, False, 200 * DAY, False, id="an old file was copied in before"),
        pytest.param(None, 100, False, 100, False, id="it came while the camera was off"),
        pytest.param(-DAY, 3600, False, 3600, False, id="the same from a clock that is ahead"),
        pytest.param(-DAY, -DAY, False, 60, False, id="a card that is dated in the future"),
    ],
)
def test_a_picture_has_its_own_time(watcher, stamp_age, file_age, is_watching, time_age, is_news):
    if is_watching:
        watcher.run()
    now = time.time()
    put(watcher.path / "a.jpg", photo(draw(), stamp_age and now - stamp_age), now - file_age)
    [origin] = watcher.run()
    slack = 1.1 + time.time() - now
    assert origin.taken == pytest.approx(now - time_age, abs=slack) and origin.taken <= time.time()
    assert origin.age == (0 if is_news else pytest.approx(time_age, abs=slack + 30))


def test_exif_zones_and_creation_times_are_read(watcher, tmp_path):
    then = round(time.time()) - 9 * DAY
    put(watcher.path / "a.jpg", photo(draw(), then, zone="+02:00"))
    put(watcher.path / "b.mov", film(tmp_path / "b.mov", [draw()] * 5, then))
    assert [o.taken for o in watcher.run() if o.is_first] == [then - 7200, then]


def test_a_card_that_is_copied_in_is_no_news_but_a_burst_is(watcher):
    watcher.run()
    now, origins = time.time(), []
    for number in range(6):  # as cp does it, with new times, and over several scans
        put(watcher.path / f"card/{number}.jpg", photo(draw(), now - (200 - number) * DAY))
        put(watcher.path / f"ftp/{number}.jpg", photo(draw(), now - 900 * DAY + number))
        origins += watcher.run(1)
    origins += watcher.run()
    days = {origin.path: round(origin.age / DAY) for origin in origins}
    assert days == {f"card/{n}.jpg": 200 - n for n in range(6)} | {f"ftp/{n}.jpg": 0 for n in range(6)}


def test_a_clock_that_is_weeks_behind_is_known_from_its_second_upload():
    clock, lag = dating.CameraClock(), 40 * DAY
    uploads = [clock.is_wrong(dating.Stamp(1e9 + at - lag), 1e9 + at) for at in (0, 2, 3600, 3602)]
    assert uploads == [False, False, True, True]


def test_an_upload_does_not_wait_behind_old_files(watcher):
    for number in range(9):
        put(watcher.path / f"{number}.jpg", PLAIN, time.time() - DAY)
    order = []
    for origin in watcher.origins(30):
        if not order:
            put(watcher.path / "upload.jpg", PLAIN)
        order.append(origin.path)
        watcher.clock += 1
    assert len(order) == 10 and order.index("upload.jpg") <= 3


def test_a_receipt_of_an_earlier_release_still_holds(watcher):
    put(watcher.path / "May/a.pgm", b"P5 1 1 255 x", 1_700_000_000)
    watcher.start(["21f146268c254abb"])
    assert [origin.kind for origin in watcher.run()] == ["preview"]


def test_only_long_gone_files_are_forgotten(watcher, monkeypatch):
    monkeypatch.setattr(watch, "ABSENT_REMEMBERED", 2)
    put(watcher.path / "1.jpg", PLAIN)
    put(watcher.path / "2.jpg", PLAIN)
    watcher.start("abc")
    assert [origin.receipt.forgotten for origin in watcher.run()] == [("a",), ()]


def test_a_folder_past_the_limit_is_refused(watcher, monkeypatch):
    monkeypatch.setattr(limits, "WATCHED_FILES", 1)
    put(watcher.path / "1.jpg", PLAIN)
    put(watcher.path / "2.jpg", PLAIN)
    with pytest.raises(Unavailable, match="more than the limit"):
        watcher.run()
