"""A camera is set up in a browser, against the real daemon: with a mouse, and on a phone by touch."""

import re
import tomllib

import cv2
import numpy as np
from playwright.sync_api import expect

from tests.support.daemon import BASE
from tests.support.samples import sample_rgb
from tests.support.system import wait_for
from tests.teaching.doors import door
from tests.web.hands import DEVICES, Hand, field, wait_live
from tests.web.yard import PASSWORD, Yard

AROUND_RED = ((0.05, 0.6), (0.35, 0.6), (0.35, 0.95), (0.05, 0.95))
CONFIGURED = {"polygon": [[0.7, 0.6], [0.95, 0.6], [0.95, 0.95]], "labels": ["blue"]}
DOOR = (0.5, 0.1, 0.75, 0.1 + 1 / 3)
MEAN_RED = """() => {
  const { data } = picture.getContext("2d").getImageData(240, 27, 120, 90);
  return data.filter((_, index) => index % 4 === 0).reduce((sum, red) => sum + red, 0) / (120 * 90);
}"""
NAME = "<b>drive é"


def save_and_look_back(device, tmp_path, colour_model, open_page):
    with Yard(tmp_path, colour_model, {"zones": {"old": CONFIGURED}}, pictures={}) as yard:
        page = open_page(yard.url, expected=("net::ERR_", "400"), password=PASSWORD, **DEVICES[device])
        hand, track = Hand(page, device), yard.wait_event(type="start", label="red")["track"]
        wait_live(page)

        hand.draw("Zone", *AROUND_RED, AROUND_RED[0])
        for label, text in (("Name", NAME), ("Dwell time, in seconds", "0,5"), ("Labels", "rde")):
            field(page, label).fill(text)
        hand.press("Save")
        expect(page.locator("#advice")).to_contain_text('has no label "rde"')
        field(page, "Labels").fill("Red,")
        hand.save()
        assert yard.wait_event(type="dwell", zone=NAME)["track"] == track
        expect(page.locator(".shape.zone.occupied .tag")).to_have_text(f"{NAME} · 1")

        hand.draw("Line", (0.55, 0.95), (0.55, 0.05))
        field(page, "Going right is").fill("in")
        field(page, "Going left is").fill("out")
        hand.save()
        for step in range(16):
            seen = yard.state()["stats"]["cameras"]["yard"]["frames"]
            yard.camera.show(((0.3 + step / 40, 0.1, 0.45 + step / 40, 0.4), "green"))
            wait_for(lambda seen=seen: yard.state()["stats"]["cameras"]["yard"]["frames"] > seen)
        assert yard.wait_event(type="cross")["name"] == "in"
        expect(page.locator(".crossing")).to_have_text(["in 1", "out 0"])

        hand.draw("Mask", (0.4, 0.7), (0.5, 0.7), (0.5, 0.9), (0.4, 0.7))
        hand.save()
        hand.draw("Ignore", (0.8, 0.45), (0.95, 0.45), (0.95, 0.58), (0.8, 0.45))
        hand.save()
        hand.press("old")
        hand.press("Delete")
        expect(page.locator("#shapes button")).to_have_count(4)
        hand.use(page.get_by_text("Thresholds", exact=True))
        page.get_by_label("Scores and areas for").select_option("green")
        field(page, "Lowest score").fill("0.6")
        hand.press("Save thresholds")
        expect(page.locator("#thresholds-advice")).to_have_text("Saved.")
        assert not yard.events(type="end", track=track)
        edits = tomllib.loads(yard.daemon.config_path.read_text())["cameras"]["yard"]
        assert (edits["min_score"], list(edits["zones"])) == ({"green": 0.6}, [NAME])
        assert edits["zones"][NAME]["dwell"] == 0.5
        assert len(edits["motion_masks"]) == len(edits["ignore"]) == 1

        yard.restart()
        page.reload()
        yard.wait_event(type="enter", zone=NAME)
        expect(page.locator(".crossing")).to_have_text(["in 1", "out 0"])
        page.get_by_label("Events of camera").select_option("yard")
        page.get_by_label("Events of label").select_option("green")
        expect(page.locator("#events b", has_text="red")).to_have_count(0)
        crossing = page.locator("#events li.cross button")
        hand.use(crossing)
        for image in (crossing.locator("img"), page.locator("#full-picture")):
            wait_for(lambda image=image: image.evaluate("image => image.naturalWidth"))
        assert page.locator("#full-picture").evaluate("image => image.naturalWidth") == 480
        hand.press("Close")

        hand.use(page.get_by_text("Changes to the config"))
        hand.press("Undo: yard.zones.old removed")
        expect(page.locator("#shapes")).to_contain_text("old")
        yard.subscriber.wait(f"{BASE}/yard/zone/old/#")
        assert page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert "Traceback" not in yard.daemon.log


def give_example(yard, hand, pixels, label):
    """Taps once the page shows these pixels in the door's place."""
    yard.camera.show((DOOR, pixels))
    wait_for(lambda: abs(hand.page.evaluate(MEAN_RED) - pixels[..., 0].mean()) < 3)
    count = hand.page.locator("#example-count")
    before = int(count.text_content())
    hand.press(f"This is {label}")
    expect(count).to_have_text(str(before + 1))


def teach(device, tmp_path, colour_model, open_page):
    with Yard(tmp_path, colour_model, {"labels": ["red"]}) as yard:
        page = open_page(
            yard.url, expected=("net::ERR_", "willReadFrequently"), password=PASSWORD, **DEVICES[device]
        )
        hand, topic = Hand(page, device), f"{BASE}/yard/state/garage"
        track = yard.wait_event(type="start", label="red")["track"]

        wait_live(page)
        hand.draw("State", DOOR[2:], DOOR[:2])
        field(page, "Name").fill("garage")
        field(page, "It can be").fill("open, shut, ajar")
        hand.save()
        give_example(yard, hand, door("closed", 0), "shut")
        give_example(yard, hand, door("open", 1), "open")
        yard.subscriber.wait_latest(topic, "open", seconds=120)
        expect(page.locator("#answer")).to_have_text("open")
        assert not yard.events(type="end", track=track)

        yard.restart()
        page.reload()
        hand.press("garage")
        yard.camera.show((DOOR, door("closed", 2)))
        yard.subscriber.wait_latest(topic, "shut", seconds=120)
        expect(page.locator(".shape.state .tag")).to_have_text("garage · shut")
        give_example(yard, hand, np.vstack([door("closed", 2)[:45], door("open", 1)[45:]]), "ajar")
        yard.subscriber.wait_latest(topic, "ajar", seconds=120)

        hand.use(page.locator("#teaching summary"))
        wait_for(lambda: page.locator("#examples img").first.evaluate("image => image.naturalWidth"))
        hand.press("Enlarge this example of ajar")
        wait_for(lambda: page.locator("#full-picture").evaluate("image => image.naturalWidth"))
        hand.press("This was shut")
        removers = page.get_by_role("button", name="Remove this example of shut")
        expect(removers).to_have_count(2)
        for answer, left in (("Keep it", 2), ("Delete example", 1), ("Delete example", 0)):
            hand.use(removers.first)
            hand.press(answer)
            expect(removers).to_have_count(left)
        yard.subscriber.wait_latest(topic, "unknown", seconds=120)  # its sensor stays
        expect(page.locator("#answer")).to_have_text("unknown")
        hand.press("Delete")
        expect(page.locator("#shapes button")).to_have_count(0)
        hand.use(page.get_by_text("Changes to the config"))
        hand.press("Undo: yard.states.garage removed")
        hand.press("garage")
        expect(page.locator("#example-count")).to_have_text("1")
        assert "Traceback" not in yard.daemon.log


def outline(devices, tmp_path, colour_model, open_page):
    """The red and the blue square each cover 4.5% of the picture."""
    with Yard(tmp_path, colour_model, models={"sam": {"name": "sam2.1-tiny"}}) as yard:
        yard.camera.show(((0.25, 0.55, 0.4, 0.85), "blue"))
        wait_for(lambda: yard.state()["stats"]["models"]["sam"].get("backend"), 600)
        for device in devices:
            page = open_page(yard.url, password=PASSWORD, **DEVICES[device])
            hand, guide = Hand(page, device), page.locator("#guide")
            wait_live(page)
            hand.draw("Outline", (0.17, 0.7))
            expect(guide).to_contain_text(re.compile("It covers [45]%"), timeout=300_000)
            hand.point((0.33, 0.7))
            expect(guide).to_contain_text("It covers 9%")
            hand.press("Undo tap")
            hand.use(page.get_by_label("Subtract"))
            hand.point((0.33, 0.7))
            expect(guide).to_contain_text(re.compile("It covers [45]%"))
            page.close()


def ask_by_words_and_follow(devices, tmp_path, colour_model, open_page):
    """A photograph of a macaw is found by its name, and followed when it moves right."""

    def wait_outline_between(left, right):
        def is_there():
            box = page.locator("#findings .outline .segment").first.bounding_box(timeout=300_000)
            frame = page.locator("#findings").bounding_box()
            return box and left < (box["x"] + box["width"] / 2 - frame["x"]) / frame["width"] < right

        wait_for(is_there, 300)

    bird = cv2.resize(sample_rgb("parrot.jpg"), (144, 162))
    models = {"sam": {"name": "sam2.1-tiny"}, "things": {"name": "owl-vit", "find": ["parcel"]}}
    with Yard(tmp_path, colour_model, {"model": "colours"}, models=models) as yard:
        for device in devices:
            yard.camera.show(((0.4, 0.2, 0.7, 0.8), bird))
            wait_for(lambda: yard.state()["stats"]["models"]["sam"].get("backend"), 600)
            page = open_page(yard.url, password=PASSWORD, **DEVICES[device])
            hand, guide = Hand(page, device), page.locator("#guide")
            wait_live(page)
            hand.press("Outline")
            page.get_by_role("textbox", name="Words").fill("parrot")
            hand.press("Find")
            expect(guide).to_contain_text("Found 1.", timeout=300_000)
            wait_outline_between(0.4, 0.7)
            hand.press("Follow")
            expect(guide).to_contain_text("behind the picture", timeout=300_000)
            yard.camera.show(((0.65, 0.2, 0.95, 0.8), bird))
            wait_outline_between(0.7, 0.95)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            page.screenshot(path=tmp_path / f"{device}.png")
            page.close()
            wait_for(lambda: len(yard.daemon.children()) == 2, 120)  # the follower's worker has gone
            yard.restart()
