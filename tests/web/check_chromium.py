"""For `scripts/test-page`: the flows on each device, and Outline with the real SAM and OWL-ViT."""

import pytest
from playwright.sync_api import expect

from tests.web import flows, test_app
from tests.web.hands import DEVICES, Hand, field, wait_live
from tests.web.yard import PASSWORD, Yard


def test_the_app_on_the_other_device(tmp_path, colour_model, open_page):
    for folder in ("desktop", "phone"):
        (tmp_path / folder).mkdir()
    test_app.test_from_no_camera_to_a_picture_on_the_phone(
        tmp_path / "desktop", colour_model, open_page, "desktop"
    )
    test_app.test_settings_are_changed_and_restored(tmp_path / "phone", colour_model, open_page, "phone")


def test_nine_cameras_fit_each_screen(tmp_path, colour_model, open_page):
    with Yard(tmp_path, colour_model, pictures={}) as yard:
        keys = yard.tables["cameras"]["yard"] | {"fps": 1}
        others = {f"camera {n}": keys for n in range(6)} | {"the long drive behind the old barn": keys}
        cameras = {"yard": keys, **others, "absent": {"source": "absent.mp4"}}
        yard.daemon.reload(**yard.tables | {"cameras": cameras})
        narrowest = DEVICES["phone"] | {"viewport": {"width": 320, "height": 568}, "color_scheme": "dark"}
        for name, options in (DEVICES | {"narrowest": narrowest}).items():
            page = open_page(yard.url, password=PASSWORD, **options)
            expect(page.locator(".grid .status.good")).to_have_count(8)
            expect(page.locator(".grid canvas[width]")).to_have_count(8)
            test_app.photograph(page, tmp_path / f"{name}-grid")
            page.locator("#verdict").click()
            expect(page.locator("#problem-list")).to_contain_text("Camera absent for")
            page.screenshot(path=tmp_path / f"{name}-problems.png")
            Hand(page, "desktop").press("Close")
            page.locator(".grid button").first.click()
            wait_live(page)
            page.get_by_text("Thresholds", exact=True).click()
            field(page, "Smallest box").fill("0.2")
            test_app.photograph(page, tmp_path / f"{name}-live")
            for view, part in (("Visits", "#visits li"), ("Settings", "#sections summary")):
                test_app.link(page, view).click()
                expect(page.locator(part).nth(7)).to_be_visible()
                test_app.photograph(page, tmp_path / f"{name}-{view}")
            page.close()


def test_saving_by_touch(tmp_path, colour_model, open_page):
    flows.save_and_look_back("phone", tmp_path, colour_model, open_page)


@pytest.mark.parametrize("device", DEVICES)
def test_teaching(device, tmp_path, colour_model, base_model, open_page):
    flows.teach(device, tmp_path, colour_model, open_page)


@pytest.mark.timeout(900)
def test_outlining(tmp_path, colour_model, open_page):
    flows.outline(DEVICES, tmp_path, colour_model, open_page)


@pytest.mark.timeout(1800)
def test_words_and_following(tmp_path, colour_model, open_page):
    flows.ask_by_words_and_follow(DEVICES, tmp_path, colour_model, open_page)
