"""What the page says while the real daemon, its camera or a proxy is in trouble, or is being changed."""

import re
import signal
import subprocess
import tomllib
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.certificates import self_signed
from tests.support.daemon import BASE
from tests.support.system import edgesight, free_port, is_listening, tool, wait_for
from tests.teaching.doors import door
from tests.web.flows import DOOR, give_example
from tests.web.hands import Hand, button, copy_toml, field, log_in, wait_live
from tests.web.yard import PASSWORD, Yard

pytestmark = pytest.mark.slow


TRIANGLE = ((0.5, 0.2), (0.9, 0.2), (0.9, 0.6), (0.5, 0.2))
# By the page's own clock: from the last new picture until the page has marked it, and claims nothing is live.
SECONDS_TO_MARK = """() => {
  let drawnAt = performance.now();
  new MutationObserver(() => (drawnAt = performance.now())).observe(picture, { attributes: true });
  const isMarked = () => age.textContent && !/Live|All is well/.test(verdict.innerText + health.innerText);
  window.marks = [];
  const note = () => isMarked() && marks.at(-1)?.[0] !== drawnAt && marks.push([drawnAt, performance.now()]);
  new MutationObserver(note).observe(document.body, { subtree: true, childList: true, characterData: true });
  // How late timers run, which is the machine's delay and not the page's.
  let tickAt = performance.now();
  window.lateness = 0;
  setInterval(() => {
    lateness = Math.max(lateness, performance.now() - tickAt - 50);
    tickAt = performance.now();
  }, 50);
}"""
RED_SQUARE = "() => picture.getContext('2d').getImageData(84, 189, 1, 1).data[0]"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate proxy.crt;
        ssl_certificate_key proxy.key;
        location /shed/ {{ proxy_pass {daemon}; proxy_set_header Host $http_host; }}
    }}
}}
"""


@pytest.fixture(scope="module")
def yard(tmp_path_factory, colour_model):
    with Yard(tmp_path_factory.mktemp("yard"), colour_model) as yard:
        yield yard


@pytest.fixture
def page(yard, open_page):
    page = open_page(yard.url, expected=("net::ERR_", "401", "409", "willReadFrequently"), password=PASSWORD)
    wait_live(page)
    expect(page.locator("#verdict")).to_have_text("All is well")
    return page


@contextmanager
def timed(page):
    """What happens inside it must make the page mark its picture within 3 s."""
    page.evaluate(SECONDS_TO_MARK)
    yield
    expect(page.locator("#age")).to_contain_text("old")
    drawn_at, marked_at = wait_for(lambda: page.evaluate("() => marks.at(-1)"))
    assert marked_at - drawn_at < 3000 + page.evaluate("() => lateness")


def test_a_silent_camera_is_marked_within_three_seconds(yard, page):
    try:
        with timed(page):
            yard.camera.is_sending.clear()
        expect(page.locator("#health .status").first).to_have_text("Delayed")
    finally:
        yard.camera.is_sending.set()
    expect(page.locator("#verdict")).to_have_text("All is well")
    expect(page.locator("#age")).to_be_hidden()


def test_a_frozen_daemon_is_marked_within_three_seconds(yard, page):
    try:
        with timed(page):
            yard.daemon.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#verdict")).to_have_text("No answer")
        expect(page.locator(".status.good")).to_have_count(0)
    finally:
        yard.daemon.process.send_signal(signal.SIGCONT)
    expect(page.locator("#verdict")).to_have_text("All is well")


def test_a_refused_reload_is_shown_and_a_new_password_asked_for(yard, page):
    yard.daemon.reload(**yard.tables | {"colour": {}})
    expect(page.locator("#banner")).to_contain_text("colour: unknown key")
    expect(page.locator("#verdict")).to_have_text("1 problem")
    try:
        yard.daemon.reload(**yard.tables | {"web": yard.tables["web"] | {"password": "another one"}})
        expect(button(page, "Log in")).to_be_visible()
        expect(page.locator(".status.good")).to_have_count(0)
    finally:
        yard.daemon.reload(**yard.tables)
        yard.wait_state(lambda state: "problem" not in state["stats"]["health"])
    button(page, "Log in").click()
    log_in(page, PASSWORD)
    expect(page.locator("#verdict")).to_have_text("All is well")


def test_two_copies_pasted_in_a_row_pass_check_and_a_nudged_draft_stays_one_shape(yard, page):
    hand, pasted = Hand(page, "desktop"), yard.daemon.config_path.read_text().rstrip()
    hand.draw("Line", (0.4, 0.9), (0.4, 0.1))
    field(page, "Going right is").fill('"in"')
    pasted += copy_toml(page)
    hand.draw("Zone", *TRIANGLE)
    field(page, "Name").fill("<b> 'n' \"steps\".é")
    pasted += copy_toml(page)
    page.locator(".shape.selected").press("ArrowDown")
    yard.daemon.config_path.write_text(pasted)
    assert edgesight("check", "-c", yard.daemon.config_path).returncode == 0
    assert tomllib.loads(pasted)["cameras"]["yard"]["lines"]["line1"]["names"] == {"left_to_right": '"in"'}
    yard.daemon.reload()
    expect(page.locator("#shapes button")).to_have_text(["<b> 'n' \"steps\".éunsaved change", "line1"])
    expect(page.locator("#advice")).to_be_empty()
    yard.daemon.reload(**yard.tables)
    expect(page.locator("#shapes button")).to_have_count(1)


def test_two_browsers_cannot_overwrite_each_other_unawares(yard, page, open_page):
    ann = Hand(page, "desktop")
    ann.draw("Zone", *TRIANGLE)
    ann.save()
    other = open_page(yard.url, expected="409", password=PASSWORD)
    bob = Hand(other, "desktop")
    bob.press("zone1")
    field(other, "Labels").fill("blue")
    field(page, "Dwell time, in seconds").fill("9")
    page.keyboard.press("Enter")
    expect(other.locator("#advice")).to_contain_text("changed elsewhere meanwhile")
    bob.press("Save")
    expect(other.locator("#advice")).to_contain_text("Save again to replace")
    assert dict(yard.state()["cameras"][0]["zones"])["zone1"]["dwell"] == 9
    bob.save()
    expect(field(page, "Labels")).to_have_value("blue")

    ann.press("Delete")
    expect(other.locator("#shapes button")).to_have_count(0)
    ann.press("Undo")
    expect(page.locator("#shapes button")).to_have_text("zone1draft")


def test_a_mask_that_two_browsers_move_stays_one_and_a_lost_reply_is_no_error(yard, page, open_page):
    ann = Hand(page, "desktop")
    ann.draw("Mask", *TRIANGLE)
    page.route("**/api/edits", lambda route: (route.fetch(), route.abort()), times=1)
    ann.save()
    other = open_page(yard.url, password=PASSWORD)
    bob = Hand(other, "desktop")
    bob.press("motion mask")
    for each, key in ((page, "ArrowUp"), (other, "ArrowLeft")):
        each.locator(".shape.selected").press(key)
    ann.save()
    expect(other.locator("#advice")).to_contain_text("changed elsewhere meanwhile")
    bob.save()
    assert len(yard.state()["cameras"][0]["motion_masks"]) == 1

    other.locator(".shape.selected").press("ArrowLeft")
    button(other, "Discard changes").dblclick()
    expect(button(other, "Delete")).to_be_enabled()
    bob.press("Delete")
    expect(page.locator("#shapes button")).to_have_count(0)


def test_a_taught_state_says_on_the_page_what_it_says_on_mqtt(yard, page, base_model):
    hand = Hand(page, "desktop")
    hand.draw("State", DOOR[:2], DOOR[2:])
    hand.save()
    give_example(yard, hand, door("closed", 0), "closed")
    give_example(yard, hand, door("open", 1), "open")
    yard.subscriber.wait_latest(f"{BASE}/yard/state/state1", "open", seconds=120)
    expect(page.locator("#answer")).to_have_text("open")
    yard.camera.show()
    hand.press("Delete")
    expect(page.locator("#shapes button")).to_have_count(0)
    hand.use(page.get_by_text("Changes to the config"))
    hand.press("Undo: yard.states.state1 removed")
    hand.press("state1")
    expect(page.locator("#example-count")).to_have_text("2")


def test_a_config_that_cannot_be_written_is_offered_as_text(yard, page):
    yard.daemon.config_path.chmod(0o444)
    hand = Hand(page, "desktop")
    hand.draw("Line", (0.5, 0.9), (0.5, 0.1))
    expect(page.locator("#advice")).to_contain_text("can't be written")
    expect(page.locator("#toml")).to_contain_text("[cameras.yard.lines.line1]")
    hand.use(page.get_by_text("Thresholds", exact=True))
    field(page, "Lowest score").fill("0.7")
    expect(page.locator("#thresholds-toml")).to_have_text("min_score = 0.7")
    yard.daemon.config_path.chmod(0o644)


def test_near_misses_are_drawn_with_their_score_and_cause(yard, page):
    page.get_by_label("Motion", exact=True).check()
    assert yard.save("max_area", None, 0.01, was=1).ok
    expect(page.locator("#findings .near-miss").first).to_contain_text(
        re.compile(r"red \d+%, left out by max_area")
    )
    assert yard.save("max_area", None, None, was=0.01).ok


def test_behind_a_proxy_with_tls_it_saves_and_shows_no_error_page(yard, open_page, tmp_path):
    port = free_port()
    self_signed(tmp_path, "proxy", "/CN=localhost")
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, daemon=yard.url))
    with subprocess.Popen([tool("nginx"), "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]) as proxy:
        try:
            wait_for(lambda: is_listening(port))
            url = f"https://localhost:{port}/shed/"
            page = open_page(
                url,
                expected=("502", "net::ERR_", "willReadFrequently"),
                password=PASSWORD,
                ignore_https_errors=True,
            )
            wait_live(page)
            hand = Hand(page, "desktop")
            hand.draw("Privacy", (0.02, 0.3), (0.4, 0.3), (0.4, 0.98), (0.02, 0.98), (0.02, 0.3))
            hand.save()
            wait_for(lambda: page.evaluate(RED_SQUARE) < 30)
            hand.press("Delete")
            wait_for(lambda: page.evaluate(RED_SQUARE) > 150)
            with page.expect_response(lambda response: response.status == 502):
                yard.daemon.stop()
            expect(page.locator("#notice")).to_have_text("The daemon doesn't answer. Trying again.")
            expect(page.locator(".status.good")).to_have_count(0)
        finally:
            proxy.terminate()
            if yard.daemon.process.poll() is not None:
                yard.daemon.start()
                yard.wait_online()
