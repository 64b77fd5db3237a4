"""What the page holds of a camera, once a mask is added or the camera is switched off or removed."""

from dataclasses import replace

import numpy as np
import pytest

from edgesight.cameras.frame import RgbPicture
from edgesight.cameras.privacy import Gate, Masks, Orientation
from edgesight.config.loading import config_from_table
from edgesight.teaching.stored_examples import Examples
from tests.support.marker import MARKER, polygon_of, shows_marker
from tests.teaching.doors import door
from tests.web.flows import DOOR
from tests.web.site import BOX, SquareOutliner, event, unpack
from tests.web.yard import Yard


def thumbnail_of(site):
    return f"api/snapshot/{site.ask('api/events').json()['events'][0]['snapshot']}"


def test_the_last_frame_its_thumbnail_and_its_outline_follow_a_new_mask(site):
    pixels, gate = np.full((240, 320, 3), 110, np.uint8), Gate(Masks((), Orientation()))
    pixels[60:180, 80:160] = MARKER
    site.promptable = outliner = SquareOutliner()
    site.show(picture=gate.admit(RgbPicture(pixels), Orientation(), (320, 240)), events=(event(),))

    def where_it_shows():
        scene, live = unpack(site.watch())
        assert site.outline(scene["serial"]).ok
        jpegs = [site.ask(path).content for path in ("api/preview?camera=porch", thumbnail_of(site))]
        return [shows_marker(each) for each in (live, *jpegs, outliner.prompts[-1][0].rgb())]

    assert where_it_shows() == where_it_shows() == [True] * 4
    gate.masks = Masks((polygon_of(BOX),), Orientation())
    assert where_it_shows() == [False] * 4
    first, second, masked = (prompt[0] for prompt in outliner.prompts)
    assert first is second is not masked  # the model keeps the features of the same picture


@pytest.mark.slow
def test_a_camera_that_is_switched_off_has_no_last_frame(site):
    site.show()
    site.enabled = False
    assert (site.ask("api/preview?camera=porch").status_code, site.watch().status_code) == (204, 204)


def test_a_removed_camera_has_no_thumbnails(site):
    site.show(events=(event(),))
    path = thumbnail_of(site)
    assert site.ask(path).status_code == 200
    site.server.configure(replace(site.config, cameras={}))
    assert site.ask(path).status_code == 204


@pytest.mark.slow
def test_a_new_mask_trains_a_taught_state_again(tmp_path, colour_model, base_model):
    state = {"box": list(DOOR), "classes": ["open", "closed"], "examples": "00c0ffee"}
    tables = {"device": {"state_dir": "state"}, "cameras": {"c": {"source": "a.jpg", "states": {"s": state}}}}
    examples = Examples(config_from_table(tables, tmp_path), "c", "s")
    for label in state["classes"]:
        examples.add(label, RgbPicture(door(label, 0)))

    def trained():
        yard.wait_state(lambda told: told["taught"][0]["stage"] == "ready")
        (path,) = examples.folder.glob("*.tflite")
        return path.read_bytes()

    with Yard(tmp_path, colour_model) as yard:
        assert yard.save("states", "garage", state).ok
        before = trained()
        assert yard.save("privacy_masks", None, [polygon_of((0, 0, 1, 0.4))], was=[]).ok
        assert trained() != before
    assert len(examples.all()) == 2
