"""docs/first-steps.md in a phone's browser, from a fresh install under real systemd, and after a reboot."""

import ctypes
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from edgesight.cameras.picture_formats import decode_still
from tests.alerts.phone import Phone
from tests.boards.container import INSTALL, TIMEOUT, Container, printed_password
from tests.cameras.onvif_camera import PASSWORD, SUB, USER, Network
from tests.support.browser import chromium
from tests.support.samples import sample
from tests.support.system import is_listening, tool, wait_for
from tests.web.hands import DEVICES, Hand, field, log_in, swipe, wait_live
from tests.web.test_app import link, photograph


@contextmanager
def inside(namespace):
    """This thread, and all that it starts meanwhile, is on that network."""
    setns = ctypes.CDLL(None).setns
    with Path("/proc/thread-self/ns/net").open() as outside, Path(namespace).open() as wanted:
        assert setns(wanted.fileno(), 0) == 0
        try:
            yield
        finally:
            setns(outside.fileno(), 0)


@pytest.mark.timeout(1200)
def test_one_command_and_a_browser_bring_a_visitor_to_the_phone(tmp_path):
    one_visit = [
        "-t",
        "25",
        "-i",
        sample("one_by_one.mp4"),
        "-s",
        "{}x{}".format(*SUB),
        "-g",
        "10",
        "-bf",
        "0",
    ]
    subprocess.run([tool("ffmpeg"), "-nostdin", "-v", "error", *one_visit, tmp_path / "640.mp4"], check=True)
    with Network(tmp_path) as network, Container(tmp_path / "root", "trixie", network.path) as box:
        box.run("systemctl disable --now mosquitto")  # this board has no broker
        printed = box.run(INSTALL)
        with inside(network.path), Phone() as phone, chromium() as browser:
            page = browser.new_page(ignore_https_errors=True, **DEVICES["phone"])
            page.set_default_timeout(1000 * TIMEOUT)
            hand = Hand(page, "phone")
            page.goto(re.search(r"https://\S+:8080", printed)[0])
            log_in(page, printed_password(printed))

            hand.press("Search the network")
            hand.use(page.get_by_role("button", name="Front door"))
            field(page, "User name").fill(USER)
            field(page, "Password").fill(PASSWORD)
            hand.press("Test camera")
            expect(page.locator(".trial")).to_contain_text("640 × 360")  # noqa: RUF001
            photograph(page, tmp_path / "1")
            hand.press("Save camera")

            expect(field(page, "person")).to_be_checked(timeout=1000 * TIMEOUT)
            wait_live(page)
            swipe(page, (0.2, 0.4), (0.99, 0.99))
            field(page, "Name").fill("table")
            photograph(page, tmp_path / "2")
            hand.press("Next")

            field(page, "Notification URL").fill(phone.url)
            photograph(page, tmp_path / "3")
            hand.press("Finish")
            expect(page.locator("#verdict")).to_have_text("All is well")

            for _ in ("as set up", "after a reboot"):
                [first, *_] = wait_for(lambda: phone.received, TIMEOUT)
                assert first["message"] == "Person entered table"
                assert decode_still(first["picture"]).width == SUB[0]
                (tmp_path / "notification.jpg").write_bytes(first["picture"])
                box.reboot()
                phone.received.clear()
                wait_for(lambda: is_listening(8080), TIMEOUT)

            page.reload()  # it is still logged in
            expect(page.locator("#shapes button")).to_have_text("table")
            hand.use(link(page, "Visits"))
            wait_for(lambda: page.locator("#visits img").last.evaluate("image => image.naturalWidth"))
            photograph(page, tmp_path / "visits")
