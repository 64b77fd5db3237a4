"""Usage: python -m screenshots DOCS [NAME...]"""

import base64
import io
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from edgesight.graph.networks import self_test
from screenshots import guides, street
from tests.support.broker import Broker
from tests.support.browser import chromium
from tests.support.daemon import Daemon
from tests.support.guides import LOGIN
from tests.support.system import free_port, is_listening, wait_for

DIRECTIONS = {"left_to_right": "east", "right_to_left": "west"}
MARKINGS = {
    "zones": {"doorstep": {"polygon": [[0.6, 0.63], [0.76, 0.63], [0.82, 0.76], [0.54, 0.76]]}},
    "lines": {"traffic": {"start": [0.13, 1.0], "end": [0.2, 0.66], "names": DIRECTIONS}},
}
WALKER_AT_THE_DOOR = "#markings .zone.occupied"


@contextmanager
def street_daemon(folder):
    """Yields the page's address."""
    (folder / "street").mkdir()
    for index, image in enumerate(street.frames()):
        image.save(folder / "street" / f"{index}.jpg", quality=90)
    model = self_test.detector().save(
        folder / "colours.tflite", labels=street.LABELS, decoder="ssd", resize="stretch", mean=[0], std=[1]
    )
    port = free_port()
    camera = {"source": folder / "street", "loop": True, "fps": 10, "regions": False, **MARKINGS}
    tables = {"models": {"self-test": {"path": model}}, "cameras": {"street": camera}, "pictures": {}}
    web = {"listen": f"127.0.0.1:{port}", "edit": True}
    with Broker() as broker, Daemon(folder, broker.port, web=web, **tables):
        wait_for(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}/"


def live_page(folder, page):
    with street_daemon(folder) as url:
        page.goto(url)
        page.locator("#events li").nth(10).wait_for(state="attached")
        page.locator(WALKER_AT_THE_DOOR).wait_for(state="detached")
        page.locator(WALKER_AT_THE_DOOR).wait_for()
        return page.screenshot(full_page=True)


PICTURES = {
    "live-page": live_page,
    "guides/driveway": guides.driveway,
    "guides/shop-door": guides.shop_door,
    "guides/bird-feeder": guides.bird_feeder,
    "guides/garage-door": guides.garage_door,
}


def main(docs, *names):
    basic = base64.b64encode(":".join(LOGIN.values()).encode()).decode()
    with chromium() as browser:
        for name in names or PICTURES:
            page = browser.new_page(
                viewport={"width": 1280, "height": 800},
                device_scale_factor=1.5 if name == "live-page" else 1,
                color_scheme="dark",
                extra_http_headers={"Authorization": f"Basic {basic}"},
            )
            page.set_default_timeout(120_000)
            with tempfile.TemporaryDirectory() as folder:
                png = PICTURES[name](Path(folder), page)
            page.close()
            Image.open(io.BytesIO(png)).save(Path(docs, f"{name}.webp"), quality=88)


if __name__ == "__main__":
    main(*sys.argv[1:])
