"""The page in Chromium: first against the real daemon, then against a server that the test feeds."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from edgesight.config.schema import CameraConfig, ZoneConfig
from edgesight.drawing import encode_jpeg
from edgesight.graph.networks import self_test
from edgesight.plumbing.redaction import Secret
from edgesight.values.results import Classification, Keypoint, Pose, Segment
from tests.support.scene import still_life
from tests.support.system import free_port, is_listening, wait_for
from tests.web.hands import (
    DEVICES,
    Hand,
    button,
    click,
    copy_toml,
    drag,
    field,
    log_in,
    on_screen,
    swipe,
    wait_live,
)
from tests.web.site import BOX, CAMERA, event, result

pytestmark = pytest.mark.slow


MARKUP = "<script>alert(1)</script><img src=x>"
CAMERA_NAME = 'front "door" \\ é.1'
SQUARE = ((0.2, 0.2), (0.6, 0.2), (0.6, 0.6), (0.2, 0.6))
PICTURE = "() => document.querySelector('#picture').toDataURL()"


def near(points):
    return pytest.approx(np.array(points), abs=0.006)


def shown_toml(page):
    return tomllib.loads(page.locator("#toml").text_content())


def shown_zone(page, name):
    return shown_toml(page)["cameras"]["porch"]["zones"][name]


@pytest.fixture
def web():
    port = free_port()
    return {"listen": f"127.0.0.1:{port}", "password": "open sesame"}


def page_of(web, open_page, **options):
    wait_for(lambda: is_listening(int(web["listen"].partition(":")[2])))
    page = open_page(f"http://{web['listen']}/", password=web["password"], **options)
    wait_live(page)
    return page


def test_live_frames_tracks_and_events_are_shown_with_names_as_text(
    tmp_path, run_daemon, colour_model, web, open_page
):
    (tmp_path / "scene").mkdir()
    for index, pixels in enumerate(self_test.scene_frames(40, (320, 180))):
        (tmp_path / "scene" / f"{index}.jpg").write_bytes(encode_jpeg(pixels))
    (tmp_path / "labels.txt").write_text(f"{MARKUP}\ngreen\nblue\n")
    run_daemon(
        models={"colours": colour_model | {"labels_file": tmp_path / "labels.txt"}},
        cameras={CAMERA_NAME: {"source": tmp_path / "scene", "loop": True, "fps": 10, "snapshots": False}},
        web=web,
    )
    page = page_of(web, open_page)
    first = page.evaluate(PICTURE)
    wait_for(lambda: page.evaluate(PICTURE) != first)
    expect(page.locator("#findings .detection:has(.box):has(.trail)").first).to_contain_text(MARKUP)
    expect(page.locator("#events b").first).to_have_text(MARKUP)
    wait_for(lambda: page.locator("#events img").first.evaluate("image => image.naturalWidth"))
    expect(page.locator("body script, img[src=x]")).to_have_count(0)


def test_cameras_and_the_page_itself_come_and_go_on_reload(
    tmp_path, run_daemon, colour_model, web, open_page
):
    cameras = {
        colour: {"source": still_life(tmp_path / f"{colour}.jpg", colour), "loop": True}
        for colour in ("red", "blue")
    }
    models = {"colours": colour_model}
    daemon = run_daemon(models=models, cameras={"red": cameras["red"]}, web=web)
    page = page_of(web, open_page, expected="net::ERR_")
    expect(page.locator("#findings .tag")).to_contain_text("red")

    daemon.reload(models=models, cameras=cameras, web=web)
    page.locator("#cameras button", has_text="blue").click()
    expect(page.locator("#findings .tag")).to_contain_text("blue")

    daemon.reload(models=models, cameras={"green": cameras["red"]}, web=web | {"max_viewers": 2})
    expect(page.locator("#health")).to_contain_text("green")
    expect(page.locator("#findings .tag")).to_contain_text("red")
    expect(page.locator("#cameras")).to_be_hidden()
    assert daemon.stop() == 0
    expect(page.locator("#verdict")).to_have_text("No answer")
    expect(page.locator(".status.good")).to_have_count(0)
    assert "Traceback" not in daemon.log


@pytest.fixture
def porch(site):
    camera = CameraConfig(source="", zones={"steps": ZoneConfig(polygon=SQUARE, labels=("cat",))})
    site.config = replace(
        site.config, cameras={"porch": replace(camera, motion_masks=(((0, 0), (0.1, 0), (0, 0.1)),))}
    )
    site.show()
    return site


def test_shapes_are_dragged_reshaped_and_drawn_with_the_mouse(porch, open_page):
    page = open_page(porch.url)
    wait_live(page)
    drag(page, (0.4, 0.5), (0.5, 0.6))
    drag(page, (0.3, 0.3), (0.2, 0.25))
    drag(page, (0.7, 0.5), (0.9, 0.5))
    zone = shown_zone(page, "steps")
    assert zone["polygon"] == near([(0.2, 0.25), (0.7, 0.3), (0.9, 0.5), (0.7, 0.7), (0.3, 0.7)])
    assert zone["labels"] == ["cat"]
    button(page, "Discard changes").click()
    assert shown_zone(page, "steps")["polygon"] == near(SQUARE)

    button(page, "Line").click()
    drag(page, (0.8, 0.9), (0.8, 0.1))
    line = shown_toml(page)["cameras"]["porch"]["lines"]["line1"]
    assert [line["start"], line["end"]] == near([(0.8, 0.9), (0.8, 0.1)])
    field(page, "Going right is").fill("in")
    expect(page.locator(".crossing")).to_have_text(["in", "right to left"])
    line_x = on_screen(page, (0.8, 0))[0]
    assert page.locator(".left_to_right .tag").bounding_box()["x"] > line_x
    button(page, "Flip").click()
    assert page.locator(".left_to_right .tag").bounding_box()["x"] < line_x

    button(page, "Mask").click()
    drag(page, (0.7, 0.7), (1.02, 0.9))
    kept, drawn = tomllib.loads("[cameras.porch]\n" + copy_toml(page))["cameras"]["porch"]["motion_masks"]
    assert kept == [[0, 0], [0.1, 0], [0, 0.1]]
    assert drawn == near([(0.7, 0.7), (1, 0.7), (1, 0.9), (0.7, 0.9)])


def test_a_zone_is_made_by_keyboard_and_a_bad_name_cannot_be_copied(porch, open_page):
    page = open_page(porch.url)
    wait_live(page)
    for key in ("z", "Enter", "Tab", "ArrowRight", "Shift+ArrowUp"):
        page.keyboard.press(key)
    button(page, "Point 2").press("Delete")
    assert shown_zone(page, "zone1")["polygon"] == [[0.36, 0.649], [0.66, 0.349], [0.36, 0.349]]
    for name, fault in (("steps", "has that name"), ("a/b", "can't hold"), (" ", "Give it a name")):
        page.get_by_label("Name").fill(name)
        expect(page.locator("#advice")).to_contain_text(fault)
        expect(button(page, "Copy TOML")).to_be_disabled()


def test_each_step_of_drawing_is_undone_and_redone(porch, open_page):
    page = open_page(porch.url)
    wait_live(page)
    corners, knobs = [(0.7, 0.2), (0.9, 0.2), (0.9, 0.6)], page.locator(".shape.unsaved .knob")
    button(page, "Zone").click()
    click(page, *corners)
    button(page, "Cancel").click()
    button(page, "Undo").click()
    click(page, corners[0])
    page.keyboard.press("Backspace")
    expect(knobs).to_have_count(3)
    expect(button(page, "Finish")).to_be_visible()
    page.keyboard.press("Control+Shift+Z")
    field(page, "Name").fill("drive")
    drag(page, corners[2], (0.9, 0.9))
    page.keyboard.press("Control+z")
    assert shown_zone(page, "drive")["polygon"] == near(corners)
    page.keyboard.press("Control+z")
    expect(field(page, "Name")).to_have_value("zone1")
    button(page, "Discard").click()
    button(page, "Undo").click()
    assert shown_zone(page, "zone1")["polygon"] == near(corners)


def test_a_phone_fits_the_page_and_draws_by_touch(porch, open_page):
    porch.show(events=(event(label="long" * 40),))
    page = open_page(porch.url, viewport={"width": 340, "height": 640}, has_touch=True, is_mobile=True)
    wait_live(page)
    button(page, "Zone").tap()
    for corner in ((0.1, 0.9), (0.5, 0.7), (0.9, 0.9)):
        page.touchscreen.tap(*on_screen(page, corner))
    button(page, "Finish").tap()
    swipe(page, (0.5, 0.7), (0.5, 0.3))
    expect(page.locator("#toml")).to_contain_text("0.3")
    assert shown_zone(page, "zone1")["polygon"] == near([(0.1, 0.9), (0.5, 0.3), (0.9, 0.9)])
    for point in ((0.5, 0.9), (0.1, 0.9)):  # a new corner, and then an old one
        page.touchscreen.tap(*on_screen(page, point))
    button(page, "Remove corner").tap()
    assert shown_zone(page, "zone1")["polygon"] == near([(0.5, 0.3), (0.9, 0.9), (0.5, 0.9)])
    assert page.evaluate("() => document.documentElement.scrollWidth") == 340


def test_a_login_keeps_the_address_and_lasts_until_logging_out(make_site, open_page):
    site = make_site(password=Secret("bookmarked"))
    page = open_page(f"{site.url}#view=settings", password="wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not the right password.")
    log_in(page, "bookmarked")
    expect(button(page, "Log out")).to_be_visible()
    page.reload()
    button(page, "Log out").click()
    expect(field(page, "Password")).to_be_visible()


def test_corners_snap_to_the_edge_and_a_draft_outlasts_a_zoom_and_a_reload(site, open_page):
    site.show()
    page = open_page(site.url, **DEVICES["phone"])
    wait_live(page)
    Hand(page, "phone").draw("Line", (0.5, 0.2), (0.5, 0.985))
    expect(page.locator(".way")).to_have_text(["Going left is", "Going right is"])
    width = page.locator("#stage").bounding_box()["width"]
    button(page, "Zoom").tap()
    assert page.locator("#stage").bounding_box()["width"] == 2 * width
    page.reload()
    page.locator("#shapes button", has_text="line1").tap()
    assert shown_toml(page)["cameras"]["porch"]["lines"]["line1"]["end"][1] == 1


def test_every_task_the_motion_layer_and_trouble_are_shown(site, open_page):
    page = open_page(site.url)
    site.show(result=result(poses=(Pose(0.9, tuple(Keypoint("", n / 17, 0.5, 0.9) for n in range(17))),)))
    expect(page.locator(".bone")).to_have_count(16)
    site.show(result=result(segments=(Segment("lawn", 1, 0.16, BOX, (SQUARE,)),)))
    expect(page.locator(".segment")).to_be_visible()
    site.show(result=result(classes=(Classification("robin", 3, 0.8),)), motion=(BOX,), regions=(BOX,))
    expect(page.locator("#findings .tag")).to_have_text("robin 80%")
    expect(page.locator(".attention rect:visible")).to_have_count(0)
    page.get_by_label("Motion", exact=True).check()
    expect(page.locator(".attention rect:visible")).to_have_count(2)

    for figure in ("xnnpack", "the fastest", "2.0 ms", "52 °C", "Connected"):
        expect(page.locator("#health")).to_contain_text(figure)
    site.camera_stats = replace(CAMERA, filtered={"labels": {"kite": 2, "cell phone": 31}})
    expect(page.locator("#health")).to_contain_text("At times left out by labels: cell phone, kite")
    site.camera_stats = replace(CAMERA, online=False, problem=MARKUP)
    expect(page.locator("#notice")).to_have_text(f"porch is offline: {MARKUP}")
    expect(page.locator("#verdict")).to_have_text("1 problem")
