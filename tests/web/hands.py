"""What a user does on the page. Points are fractions of the picture."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True},
}


class Hand:
    """Clicks with the mouse, or on a phone, taps."""

    def __init__(self, page, device):
        self.page, self._touches = page, device == "phone"

    def use(self, element):
        element.tap() if self._touches else element.click()

    def press(self, name):
        self.use(button(self.page, name))

    def point(self, *points):
        for point in points:
            (self.page.touchscreen.tap if self._touches else self.page.mouse.click)(
                *on_screen(self.page, point)
            )

    def draw(self, tool, *points):
        self.press(tool)
        self.point(*points)

    def save(self):
        self.press("Save")
        expect(self.page.locator("#advice")).to_have_text("Saved.")


def field(page, label):
    return page.get_by_label(label, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def log_in(page, password):
    field(page, "Password").fill(password)
    button(page, "Log in").click()


def wait_live(page):
    expect(page.locator("#picture[width], #notice:not(:empty)").first).to_be_attached()
    expect(page.locator("#notice")).to_be_hidden()


def on_screen(page, point):
    page.locator("#stage").scroll_into_view_if_needed()
    box = page.locator("#stage").bounding_box()
    return box["x"] + point[0] * box["width"], box["y"] + point[1] * box["height"]


def click(page, *points):
    for point in points:
        page.mouse.click(*on_screen(page, point))


def drag(page, start, end):
    page.mouse.move(*on_screen(page, start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, end), steps=3)
    page.mouse.up()


def swipe(page, start, end):
    """A finger's drag, for which Playwright has no call of its own."""
    session = page.context.new_cdp_session(page)
    (x0, y0), (x1, y1) = on_screen(page, start), on_screen(page, end)
    path = [[{"x": x0 + (x1 - x0) * step / 4, "y": y0 + (y1 - y0) * step / 4}] for step in range(5)]
    for kind, touches in zip(["Start", *["Move"] * 4, "End"], [*path, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})


def copy_toml(page):
    button(page, "Copy TOML").click()
    expect(button(page, "Copied")).to_be_visible()
    return page.evaluate("() => navigator.clipboard.readText()")
