"""The set-up, Visits and Settings, against the real daemon. Each screen is left as a screenshot."""

import csv
import io

import pytest
from playwright.sync_api import expect

from tests.alerts.phone import TOKEN, Phone
from tests.cameras.http_camera import serving
from tests.support.broker import Broker
from tests.support.daemon import Daemon
from tests.support.samples import SSD, sample
from tests.support.system import free_port, is_listening, wait_for
from tests.web.hands import DEVICES, Hand, button, drag, field, log_in, swipe, wait_live
from tests.web.yard import PASSWORD, Camera, Yard

pytestmark = pytest.mark.slow


NAME = "<i>gate é"
EXPECTED = ("net::ERR_", "400", "503")


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def photograph(page, path):
    assert page.evaluate("() => document.documentElement.scrollWidth") <= page.viewport_size["width"]
    if (
        page.context.browser.browser_type.name == "chromium"
    ):  # in Firefox it injects a style, which is refused
        page.screenshot(path=path.with_suffix(".png"), full_page=True)


def open_row(hand, title):
    hand.use(
        hand.page.locator("#sections summary").filter(has=hand.page.get_by_text(title, exact=True)).first
    )


def wait_saved(page):
    expect(page.locator("#saved")).to_contain_text("Saved.")


def test_from_no_camera_to_a_picture_on_the_phone(tmp_path, colour_model, open_page, device="phone"):
    camera, port = Camera(), free_port()
    web = {"listen": f"127.0.0.1:{port}", "password": PASSWORD, "edit": True}
    with (
        serving(camera) as source,
        Phone() as phone,
        Broker() as broker,
        Daemon(tmp_path, free_port(), models={"colours": colour_model}, web=web) as daemon,
    ):
        wait_for(lambda: is_listening(port))
        page = open_page(f"http://127.0.0.1:{port}/", EXPECTED, PASSWORD, **DEVICES[device])
        hand, advice = Hand(page, device), page.locator("#step [role=status]")
        page.get_by_label("Kind").select_option("url")
        field(page, "Address").fill(f"http://127.0.0.1:{free_port()}/")
        hand.press("Test camera")
        expect(advice).to_contain_text("refused")
        field(page, "Address").fill(source)
        hand.press("Test camera")
        page.locator("#step").get_by_label("Name", exact=True).fill(NAME)
        photograph(page, tmp_path / "1")
        hand.press("Save camera")

        field(page, "blue").uncheck()
        wait_live(page)
        (swipe if device == "phone" else drag)(page, (0.5, 0.05), (0.99, 0.99))
        field(page, "Name").fill("path")
        photograph(page, tmp_path / "2")
        hand.press("Next")

        field(page, "Notification URL").fill(phone.url)
        hand.press("Test phone")
        expect(advice).to_have_text("A test was sent.")
        hand.press("Test broker")
        expect(advice).to_contain_text("127.0.0.1")
        field(page, "Port").fill(str(broker.port))
        hand.press("Test broker")
        expect(advice).to_have_text("The broker lets this board in.")
        page.get_by_label("Keep of each visit").select_option("clips")
        photograph(page, tmp_path / "3")
        hand.press("Finish")
        expect(page.locator("#verdict")).to_have_text("All is well")
        wait_live(page)
        photograph(page, tmp_path / "live")

        camera.show(((0.6, 0.3, 0.75, 0.7), "green"))
        assert phone.wait(2)[1]["message"] == "Green entered path"
        assert phone.received[1]["picture"]
        assert daemon.tables["cameras"][NAME]["labels"] == ["red", "green"]
        camera.show()

        hand.use(link(page, "Visits"))
        page.get_by_label("Zone").locator("visible=true").select_option("path")
        expect(page.locator("#visits li")).to_have_count(1)
        expect(page.locator("#visits .badge")).to_be_visible()
        expect(page.locator("#visits li")).to_contain_text(NAME)
        expect(page.locator("#total-visits")).to_have_text("1")
        photograph(page, tmp_path / "visits")
        with page.expect_download() as report:
            hand.use(link(page, "Download CSV"))
        rows = csv.DictReader(io.StringIO(report.value.path().read_text("utf-8")))
        assert sum(int(row["count"]) for row in rows if row["kind"] == "zone") == 1
        hand.use(page.locator("#visits button"))
        wait_for(lambda: page.locator("#full-clip").evaluate("video => video.currentTime"))
        assert "Traceback" not in daemon.log


def test_settings_are_changed_and_restored(tmp_path, colour_model, open_page, device="desktop"):
    sample(SSD)
    with Phone() as phone, Yard(tmp_path, colour_model) as yard:
        page = open_page(f"{yard.url}#view=settings", EXPECTED, PASSWORD, **DEVICES[device])
        hand, answers = Hand(page, device), []
        page.on("response", lambda response: "api/setup" in response.url and answers.append(response))
        open_row(hand, "Add an alert")
        page.locator("#sections").get_by_label("Name", exact=True).fill("night")
        field(page, "away").check()
        for label, text in (("Only from", "22:00"), ("Until", "6:00"), ("Notification URL", phone.url)):
            field(page, label).fill(text)
        photograph(page, tmp_path / "alert")
        hand.press("Save alert")
        wait_saved(page)
        rule = {"camera": "yard", "modes": ["away"], "between": ["22:00", "6:00"]}
        assert yard.daemon.tables["alerts"] == {"night": rule | {"notify": [phone.url]}}
        open_row(hand, "night")
        hand.press("Test phone")
        assert phone.wait(1)
        assert not any(TOKEN in each.text() for each in answers)
        open_row(hand, "night")

        open_row(hand, "Backup")
        with page.expect_download() as backup:
            hand.use(link(page, "Download a backup"))
        open_row(hand, "yard")
        page.locator("#sections").get_by_label("Name", exact=True).fill("court")
        page.locator("#sections").get_by_label("Model").select_option("ssd-mobilenet-v1")
        photograph(page, tmp_path / "settings")
        hand.press("Save")
        wait_saved(page)
        assert yard.daemon.tables["alerts"]["night"]["camera"] == "court"
        assert yard.state()["cameras"][0]["model"] == "ssd-mobilenet-v1"
        open_row(hand, "court")
        hand.press("Remove camera")
        hand.press("Remove")
        wait_for(lambda: not yard.daemon.tables.get("cameras"))
        wait_saved(page)
        open_row(hand, "Backup")
        field(page, "Backup file").set_input_files(backup.value.path())
        hand.press("Restore backup")
        hand.press("Restore")
        expect(page.locator("#saved")).to_have_text("Restored.")

        hand.use(link(page, "Live"))
        wait_live(page)
        field(page, "Mode").select_option("away")
        field(page, "Camera on").click()
        expect(page.locator("#notice")).to_have_text("yard is switched off.")
        assert yard.state()["mode"] == "away"

        hand.use(link(page, "Settings"))
        open_row(hand, "Password")
        field(page, "Present password").fill(PASSWORD)
        field(page, "New password").fill("another one")
        hand.press("Change password")
        wait_saved(page)
        hand.press("Log out")
        expect(field(page, "Password")).to_be_visible()
        photograph(page, tmp_path / "login")
        log_in(page, "another one")
        expect(button(page, "Log out")).to_be_visible()
        assert "Traceback" not in yard.daemon.log
