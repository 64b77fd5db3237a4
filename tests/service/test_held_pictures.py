"""Pictures that are held in memory or stored, when a privacy mask is added later."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edgesight.cameras.frame import Frame, RgbPicture, turned
from edgesight.cameras.picture_formats import decode_still
from edgesight.cameras.privacy import ORIENTATIONS, Gate, Masks, Orientation
from edgesight.config.loading import config_from_table
from edgesight.config.schema import CameraConfig, StateConfig
from edgesight.device.state import Feed
from edgesight.drawing import encode_jpeg
from edgesight.pictures.archive import PictureArchive, Withheld
from edgesight.pictures.folder import crop_name, new_name
from edgesight.pipeline.snapshots import Snapshots
from edgesight.plumbing.files import is_public
from edgesight.service.daemon import Daemon
from edgesight.teaching.stored_examples import Examples
from edgesight.values.results import Report
from tests.pipeline.test_refine import HeldUp, answer
from tests.support.marker import MARKER, polygon_of, shows_marker
from tests.support.system import wait_for
from tests.web.site import CAT, event, result

UPRIGHT = Orientation()
MASK = polygon_of((0.3, 0.3, 0.4, 0.45))  # within the cat's box
MASKED = Masks((MASK,), UPRIGHT)
PIXELS = np.full((240, 320, 3), 110, np.uint8)
PIXELS[72:108, 96:128] = MARKER


@pytest.fixture
def gate():
    return Gate(Masks((), UPRIGHT))


def frame_behind(gate, position=0.0):
    return Frame(gate.admit(RgbPicture(PIXELS), UPRIGHT, (320, 240)), 0, 0.0, position)


def cameras(name="porch", orientation=UPRIGHT, masks=(MASK,)):
    polygons = tuple(tuple(map(orientation.from_sensor, mask)) for mask in masks)
    return {name: CameraConfig(source="porch.jpg", privacy_masks=polygons, **orientation._asdict())}


def config_in(folder, **tables):
    usual = {"device": {"state_dir": "state"}, "cameras": {"porch": {"source": "porch.jpg"}}}
    return config_from_table(usual | {"pictures": {"folder": "saved"}} | tables, folder)


@pytest.fixture
def archive(tmp_path):
    with closing(PictureArchive(config_in(tmp_path))) as opened:
        yield opened


def is_masked_and_whole(jpeg):
    return not shows_marker(jpeg) and (abs(decode_still(jpeg).rgb().astype(int) - 110) < 5).mean() > 0.2


def test_the_best_frame_and_that_of_an_unsettled_crossing_are_masked_and_say_so(gate):
    track = SimpleNamespace(id="t1", label="cat", quality=1, observed_at=0, detection=CAT, is_observed=True)
    snapshots = Snapshots()
    (first,) = snapshots.update(frame_behind(gate), [track])
    track.quality, track.observed_at = 2, 1
    snapshots.update(better := frame_behind(gate, 1), [])
    snapshots.of_events(better, [], [track])
    gate.masks = MASKED
    later = snapshots.take_due(2, [track])
    later += snapshots.of_events(frame_behind(gate, 2), [event("cross", line="gate"), event("end")], [])
    assert (shows_marker(first.jpeg), first.masks) == (True, ())
    assert [(is_masked_and_whole(each.jpeg), each.masks) for each in later] == [(True, (MASK,))] * 2


def test_a_crop_that_waits_for_a_second_model_is_masked(gate):
    given = []
    model = SimpleNamespace(
        settings=SimpleNamespace(name=None, path=None),
        wait_ready=lambda _: None,
        predict=lambda crop: given.append(crop.rgb()) or answer(),
    )
    with closing(HeldUp(model)) as refiner:
        waiting = refiner.submit(frame_behind(gate).picture, CAT.box)
        gate.masks = MASKED
        refiner.go.set()
        waiting.result(60)
    assert is_masked_and_whole(encode_jpeg(given[0]))


def test_the_last_sighting_of_a_track_is_saved_masked(gate, archive, tmp_path):
    archive.take(Feed("porch"), frame_behind(gate), Report(result=result(detections=(CAT,))))
    gate.masks = MASKED
    (end,) = archive.take(Feed("porch"), None, Report(events=(event("end"),))).events
    for name in (end.picture, end.crop):
        served = archive.read(name, (cameras()).items(), 60)
        assert served == (tmp_path / "saved" / name).read_bytes()
        assert is_masked_and_whole(served)


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_saved_picture_and_its_crop_are_served_masked_however_the_camera_is_turned(
    gate, archive, orientation
):
    (start,) = archive.take(Feed("porch"), frame_behind(gate), Report(events=(event(),))).events
    for name in (start.picture, start.crop):
        assert is_masked_and_whole(archive.read(name, (cameras(orientation=orientation)).items(), 60))
        assert shows_marker(archive.read(name, (cameras(masks=()) | cameras("porch-2")).items(), 60))
        with pytest.raises(Withheld):
            archive.read(name, (cameras("renamed")).items(), 60)


@pytest.mark.parametrize("saved_as", [UPRIGHT, Orientation(90), Orientation(270, "vertical")])
def test_pictures_of_format_1_open_and_fail_closed(archive, tmp_path, saved_as):
    name = new_name(1.8e9, "Back_door", "", "cat")
    pixels = turned(RgbPicture(PIXELS), *saved_as).rgb()
    files = {name: encode_jpeg(pixels), crop_name(name): encode_jpeg(PIXELS[60:180, 80:160])}
    (tmp_path / "saved" / name).parent.mkdir(parents=True)
    for each, jpeg in files.items():
        (tmp_path / "saved" / each).write_bytes(jpeg)
        assert archive.read(each, (cameras("Back_door", masks=()) | cameras("porch")).items(), 0) == jpeg
        with pytest.raises(Withheld):
            archive.read(each, (cameras("porch")).items(), 0)
    assert is_masked_and_whole(archive.read(name, (cameras("Back_door")).items(), 0))
    assert decode_still(archive.read(crop_name(name), (cameras("Back_door")).items(), 0)).rgb().max() == 0
    assert {each: (tmp_path / "saved" / each).read_bytes() for each in files} == files


@pytest.mark.slow
@pytest.mark.parametrize("is_format_1", [False, True])
def test_examples_are_shown_and_trained_on_masked_and_a_new_mask_outdates_the_model(
    gate, tmp_path, is_format_1
):
    def examples(**keys):
        state = StateConfig(box=(0.1, 0.1, 0.9, 0.9), classes=("open", "shut"), examples="00c0ffee")
        camera = replace(cameras(**keys)["porch"], states={"door": state})
        return Examples(replace(config_in(tmp_path), cameras={"porch": camera}), "porch", "door")

    before, after = examples(masks=()), examples()
    before.add("open", frame_behind(gate).picture)
    ((file, _),) = listed = before.all()
    if is_format_1:
        (before.folder / file).write_bytes(encode_jpeg(PIXELS))
    assert shows_marker(before.crop(file, 640))
    assert is_masked_and_whole(after.crop(file, 640, for_training=True))
    assert decode_still(after.crop(file, 640, for_training=True)).rgb()[120, 170].min() > 100
    for orientation in ORIENTATIONS:
        assert not shows_marker(examples(orientation=orientation).crop(file, 160))
    assert before.model_path(listed) != after.model_path(listed)
    assert before.model_path(listed) == examples(masks=(), orientation=Orientation(90)).model_path(listed)


def test_what_an_earlier_release_left_readable_by_all_is_made_private(tmp_path, broker, colour_model):
    picture = new_name(1.8e9, "porch", "cat")
    files = ["state/edits.toml", "state/recent-events.jsonl", "state/taught/x", f"saved/{picture}"]
    for name in (*files, "saved/2020-01-01/holiday.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for path in tmp_path.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    mqtt = {"host": "127.0.0.1", "port": broker.port}
    with closing(Daemon(config_in(tmp_path, mqtt=mqtt, models={"m": colour_model}))) as daemon:
        daemon.start()
        wait_for(lambda: not is_public((tmp_path / files[3]).parent))
    names = (*files[:2], "state/taught", "saved", "saved/2020-01-01")
    assert [is_public(tmp_path / name) for name in names] == [False, False, False, True, True]
