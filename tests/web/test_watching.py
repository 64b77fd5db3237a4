"""What the page shows, against a server that the test feeds."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from edgesight.cameras.frame import RgbPicture
from edgesight.config.schema import CameraConfig
from edgesight.values.results import Detection, Dropped
from edgesight.values.stats import ModelStats
from tests.support.system import wait_for
from tests.web.hands import DEVICES, button, click, wait_live
from tests.web.site import BOX, CAMERA, CAT, SquareOutliner, event, result

pytestmark = pytest.mark.slow


def with_cameras(site, *names):
    site.config = replace(
        site.config, cameras={name: CameraConfig(source="", model="coco") for name in names}
    )


def test_health_goes_on_updating_under_a_selection(site, open_page):
    page = open_page(site.url)
    page.locator("#health dt", has_text="latency").select_text()
    site.camera_stats = replace(CAMERA, frames=987)
    expect(page.locator("#health")).to_contain_text("987")
    assert page.evaluate("() => String(getSelection())").strip() == "latency"


def test_each_state_of_a_camera_has_one_true_word(site, open_page):
    with_cameras(site, "porch", "gate")
    page = open_page(f"{site.url}#camera=porch")

    def says(word, notice, verdict):
        for place in ("#cameras .status", "#health .status"):
            expect(page.locator(place).first).to_have_text(word)
        expect(page.locator("#notice")).to_have_text(notice)
        expect(page.locator("#verdict")).to_have_text(verdict)

    site.camera_stats = replace(CAMERA, online=False, ended=True)
    says("Ended", "porch has ended.", "All is well")
    site.camera_stats = None
    says("Reloading", "porch is reloading.", "Reloading")
    site.camera_stats = replace(CAMERA, online=False, problem="its model, coco, isn't running")
    site.model_stats = ModelStats(backend=None, reason="no Coral", problem="no Coral")
    says("No model", "The model coco isn't running: no Coral", "3 problems")
    expect(page.locator("#health .card").first).to_contain_text("Model: coco")
    page.locator("#verdict").click()
    expect(page.locator("#problem-list b")).to_have_text(["Camera porch", "Camera gate", "Model coco"])


def test_a_class_under_its_threshold_is_shown_and_a_near_miss_stands_until_the_next_look(site, open_page):
    site.show(result=result(classes=()), dropped=(Dropped("min_score", "robin", 0.31),))
    page = open_page(site.url)
    expect(page.locator("#findings .tag:visible")).to_have_text("robin 31%, left out by min_score")
    page.get_by_label("Motion", exact=True).check()
    site.show(dropped=(Dropped("min_score", "cat", 0.62, BOX),), regions=((0, 0, 1, 1),))
    site.show(regions=((0.6, 0, 1, 1),), motion=(BOX,))
    expect(page.locator(".motion rect")).to_have_count(1)
    expect(page.locator("#findings .tag:visible")).to_have_text("cat 62%, left out by min_score")
    site.show(regions=((0, 0, 1, 1),))
    expect(page.locator("#findings .near-miss")).to_have_count(0)


def test_yesterdays_event_gets_its_date_and_a_failed_picture_is_tried_again(site, open_page):
    page = open_page(site.url, expected="net::ERR_")
    page.route("**/api/snapshot/*", lambda route: route.abort(), times=1)
    page.clock.set_fixed_time(1.8e9)
    site.show(events=(event(time=1.8e9),))
    when = page.locator("#events time")
    expect(when).not_to_contain_text("2027")
    page.clock.set_fixed_time(1.8e9 + 86_400)
    expect(when).to_contain_text("2027")
    wait_for(lambda: page.locator("#events img").evaluate("image => image.naturalWidth"))
    assert "try=1" in page.locator("#events img").get_attribute("src")


def test_a_phone_shows_the_chosen_camera_whole_previews_and_the_crowd(make_site, open_page):
    site = make_site(max_viewers=2)
    with_cameras(site, *(f"camera {number}" for number in range(8)))
    crowd = [
        Detection("person", 0, 0.9, (n / 14, 0.3 + n % 3 / 9, n / 14 + 0.07, 0.45 + n % 3 / 9), f"t{n}")
        for n in range(12)
    ]
    upright = RgbPicture(np.full((320, 240, 3), 110, np.uint8))
    site.show("camera 7", upright, result=result(detections=tuple(crowd)))
    page = open_page(f"{site.url}#camera=camera+7", **DEVICES["phone"])
    for _ in range(3):
        wait_live(page)
        page.reload()
    expect(page.locator(".census")).to_have_text("12 person")
    expect(page.locator("#cameras [aria-current=true]")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#cameras canvas").last).to_have_css("object-fit", "contain")
    edges = (
        "nodes => nodes.map(({x, y, width, height}) => [x, y, width, height].map(each => each.baseVal.value))"
    )
    tags, boxes = (page.locator(f".detection {part}").evaluate_all(edges) for part in (".tag rect", ".box"))
    assert tags
    for x, y, wide, tall in tags:
        assert not any(x < u + w and u < x + wide and y < v + h and v < y + tall for u, v, w, h in boxes)


def test_clicks_add_and_subtract_on_the_frame_that_each_viewer_holds(site, open_page):
    site.promptable = outliner = SquareOutliner()
    first, second = (RgbPicture(np.full((240, 320, 3), level, np.uint8)) for level in (50, 200))
    site.show(picture=first)
    ann, bob = (open_page(site.url, expected="423") for _ in range(2))
    for page in (ann, bob):
        wait_live(page)
        button(page, "Outline").click()

    outliner.may_answer.clear()
    click(ann, (0.5, 0.5))
    wait_for(lambda: outliner.prompts)
    site.show(picture=second, result=result(detections=(CAT,)))
    click(ann, (0.6, 0.6))
    ann.get_by_label("Subtract").check()
    click(ann, (0.9, 0.9))
    expect(bob.locator("#findings .tag")).to_have_text("cat 90%")
    with bob.expect_response(lambda response: response.status == 423):
        click(bob, (0.2, 0.5))
    outliner.may_answer.set()
    expect(ann.locator("#guide")).to_contain_text("It covers 25%")
    expect(bob.locator("#guide")).to_contain_text("It covers 40%")
    asked = {(picture is first, len(inside), len(outside)) for picture, inside, outside in outliner.prompts}
    assert asked == {(True, 1, 0), (True, 2, 1), (False, 1, 0)}
    expect(ann.locator("#findings .tag")).to_have_count(0)

    button(ann, "Undo tap").click()
    expect(ann.locator(".outline circle")).to_have_count(2)
    button(ann, "Back to live").click()
    expect(ann.locator("#findings .tag")).to_have_text("cat 90%")
    expect(ann.locator(".outline .segment")).to_have_count(0)
