"""Each guide's picture: its own config with the real models, on a drawn scene."""

from playwright.sync_api import expect

from screenshots import scenes
from tests.support.guides import Guide
from tests.support.system import wait_for
from tests.web.hands import Hand, field, wait_live

GARAGE_DOOR = ((0.28, 0.34), (0.72, 0.82))

MODEL = "ssd-mobilenet-v1"  # the scenes are drawn so that it knows them


def driveway(folder, page):
    with Guide("driveway", folder, model=MODEL, source=_saved(scenes.driveway(), folder), loop=True) as guide:
        page.goto(guide.page_url())
        guide.wait_event(type="enter", label="vehicle")
        guide.wait_event(type="enter", label="person")
        page.wait_for_timeout(1200)
        return _top_of(page)


def shop_door(folder, page):
    with Guide(
        "shop-door", folder, model=MODEL, source=_saved(scenes.shop_door(), folder), loop=True
    ) as guide:
        page.goto(guide.page_url())
        guide.wait_event(type="cross", name="out")
        wait_for(lambda: len(guide.events(type="cross", name="in")) >= 3, 120)
        return _top_of(page)


def bird_feeder(folder, page):
    with Guide(
        "bird-feeder", folder, model=MODEL, source=_saved(scenes.bird_feeder(), folder), loop=True
    ) as guide:
        page.goto(guide.page_url())
        guide.wait_event(type="refine")
        page.wait_for_timeout(2000)
        return _top_of(page)


def garage_door(folder, page):
    """Follows the guide's steps."""
    view = folder / "view.jpg"

    def show(state, light):
        scenes.garage_door(state, light).save(partial := folder / "partial.jpg", quality=90)
        partial.replace(view)
        page.wait_for_timeout(1500)

    show("closed", 1.0)
    with Guide("garage-door", folder, source=view, loop=True) as guide:
        page.goto(guide.page_url())
        wait_live(page)
        hand = Hand(page, "desktop")
        hand.draw("State", *GARAGE_DOOR)
        field(page, "Name").fill("door")
        field(page, "It can be").fill("open, closed")
        hand.save()
        for light in (0.4, 0.55, 0.7, 0.85, 1.0):
            for state in ("closed", "open"):
                show(state, light)
                hand.press(f"This is {state}")
        expect(page.locator("#progress")).to_contain_text("Learnt")
        for state in ("closed", "open"):
            show(state, 0.95)
            expect(page.locator("#answer")).to_have_text(state)
        page.wait_for_timeout(2000)
        return _top_of(page, "#teaching")


def _saved(frames, folder):
    (folder / "scene").mkdir()
    for index, image in enumerate(frames):
        image.save(folder / "scene" / f"{index}.jpg", quality=90)
    return folder / "scene"


def _top_of(page, last=".viewer"):
    """Down to the end of the element `last`."""
    page.evaluate("scrollTo(0, 0)")
    box = page.locator(last).bounding_box()
    clip = {"x": 0, "y": 0, "width": page.viewport_size["width"], "height": box["y"] + box["height"] + 10}
    return page.screenshot(full_page=True, clip=clip)
