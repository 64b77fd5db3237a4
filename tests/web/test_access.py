"""Who gets an answer, and who doesn't."""

import socket
from dataclasses import replace

import pytest

from edgesight.config.loading import config_from_table
from edgesight.config.schema import CameraConfig
from edgesight.errors import BadKey
from edgesight.plumbing.redaction import Secret
from edgesight.web import access
from tests.support.system import edgesight
from tests.web.site import CAMERA, CAT, SquareOutliner, event, result, unpack

PASSWORD = "sésame: open"
LOGIN = (b"anyone", PASSWORD.encode())


def every_route(site):
    """With something to give on each."""
    site.promptable = SquareOutliner()
    site.show(result=result(detections=(CAT,)), events=(event(),))
    snapshot = site.ask("api/events", auth=LOGIN).json()["events"][0]["snapshot"]
    pages = ["", "static/js/app.js", "metrics", "api/state", "api/events", f"api/snapshot/{snapshot}"]
    pictures = ["api/live?camera=porch&viewer=ann", "api/preview?camera=porch"]
    seen = unpack(site.ask(pictures[0], auth=LOGIN))[0]["serial"]
    return [*((path, "GET") for path in pages + pictures), (f"api/outline?viewer=ann&seen={seen}", "POST")]


def test_no_route_gives_anything_without_the_password(make_site):
    site = make_site(password=Secret(PASSWORD))
    wrong = ["Basic", "Basic !", "Basic é", "Basic YW5uOg==", "Basic YW5uOndyb25n", "Bearer x"]
    for path, method in every_route(site):
        assert site.ask(path, method, auth=LOGIN).status_code == 200, path
        for headers in [{}, *({"Authorization": text} for text in wrong)]:
            refusal = site.ask(path, method, headers=headers)
            assert (refusal.status_code, refusal.text) == (401, "A password is required.\n"), path
            assert refusal.headers["WWW-Authenticate"].startswith("Basic ")
    assert site.ask("healthz/").status_code == site.ask("no-such-page").status_code == 401


def test_repeated_wrong_passwords_are_slowed_but_lock_no_known_browser_out(make_site, monkeypatch):
    monkeypatch.setattr(access, "FIRST_WAIT", 60)
    site = make_site(password=Secret(PASSWORD))
    cookies = site.ask("", auth=LOGIN).cookies
    assert {site.ask("", auth=("ann", "the old one")).status_code for _ in range(20)} == {401}
    answers = [site.ask("", auth=("ann", f"typo {number}")).status_code for number in range(12)]
    assert answers == [401] * 9 + [429] * 3
    refusal = site.ask("", auth=LOGIN)
    assert (refusal.status_code, 0 < int(refusal.headers["Retry-After"]) <= 60) == (429, True)
    assert [site.ask("", auth=auth, cookies=cookies).status_code for auth in (LOGIN, None)] == [200, 401]
    monkeypatch.setattr(access, "FIRST_WAIT", 0)
    assert site.ask("", auth=LOGIN).status_code == 200


def test_the_health_check_needs_no_password_and_says_one_word(make_site):
    site = make_site(password=Secret(PASSWORD))
    well = site.ask("healthz")
    site.stalled = True
    stuck = site.ask("healthz")
    assert (well.status_code, well.text, stuck.status_code, stuck.text) == (200, "ok\n", 503, "stalled\n")


def test_a_configured_user_name_is_required(make_site):
    site = make_site(username="ann", password=Secret(PASSWORD))
    assert site.ask("", auth=(b"ann", PASSWORD.encode())).status_code == 200
    assert site.ask("", auth=LOGIN).status_code == 401


def test_only_addresses_and_the_devices_own_names_are_answered(make_site, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "Shed")
    site = make_site(hosts=("Cams.example",), password=Secret(PASSWORD))
    ours = ["192.0.2.7:8080", "[2001:db8::7]:80", "localhost", "shed", "SHED.local.:8080", "cams.example"]
    others = ["other.example", "shed.other.example", "127.0.0.1.other.example", "other.local", "[", ""]
    answers = {
        host: site.ask("api/state", headers={"Host": host}, auth=LOGIN).status_code for host in ours + others
    }
    assert answers == dict.fromkeys(ours, 200) | dict.fromkeys(others, 403)


def test_other_sites_are_refused_on_every_route(make_site):
    site = make_site(hosts=("cams.example",), password=Secret(PASSWORD))
    foreign = [{"Origin": origin} for origin in ("https://other.example", "http://127.0.0.1:1", "null")]
    foreign += [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]
    for path, method in every_route(site):
        assert {site.ask(path, method, headers=each, auth=LOGIN).status_code for each in foreign} == {403}
        for origin in (site.url.rstrip("/"), "https://cams.example"):
            answer = site.ask(path, method, headers={"Origin": origin}, auth=LOGIN)
            assert answer.status_code == 200
            assert answer.headers["Cross-Origin-Resource-Policy"] == "same-origin"
            assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_a_link_from_another_site_opens_the_page_and_nothing_else(site):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert [site.ask(path, headers=link).status_code for path in ("", "api/state")] == [200, 403]


def test_no_route_tells_a_cameras_address_or_a_password(make_site):
    site = make_site(password=Secret(PASSWORD))
    source = "rtsp://admin:hunter22@camera.example/k3y"
    site.config = replace(
        site.config, cameras={"porch": CameraConfig(source=source, password=Secret("tr0ub4dor"))}
    )
    site.camera_stats = replace(CAMERA, problem=f"can't open '{source}': tr0ub4dor was refused")
    everything = b"".join(site.ask(*route, auth=LOGIN).content for route in every_route(site))
    assert b"can't open '(address withheld)': *** was refused" in everything
    for secret in ("hunter22", "camera.example", "k3y", "tr0ub4dor", "same: open"):
        assert secret.encode() not in everything


def test_only_the_pages_own_files_are_served(site):
    assert site.ask("static/..%2Fguard.py").status_code == 404


@pytest.mark.parametrize(
    ("web", "key"),
    [
        *(({"listen": text}, "listen") for text in ("8080", ":80", "127.0.0.1", "127.0.0.1:0", "shed:80")),
        *(({"listen": text}, "password_file") for text in ("0.0.0.0:80", "[::]:80", "192.0.2.7:80")),
        ({"listen": "0.0.0.0:80", "password": ""}, "password"),
        ({"username": "ann"}, "password_file"),
        ({"username": "a:b", "password": "long enough"}, "username"),
        ({"hosts": ["https://cams.example"], "password": "long enough"}, "hosts"),
    ],
)
def test_unsafe_or_unusable_settings_are_refused(web, key, tmp_path):
    with pytest.raises(BadKey) as refusal:
        config_from_table({"web": web, "cameras": {"porch": {"source": "porch.jpg"}}}, tmp_path)
    assert refusal.value.key == f"web.{key}"


@pytest.mark.parametrize("listen", ["127.0.0.2:80", "[::1]:80", " LocalHost:80"])
def test_loopback_needs_no_password(listen, tmp_path):
    table = {"web": {"listen": listen}, "cameras": {"porch": {"source": "porch.jpg"}}}
    assert config_from_table(table, tmp_path).web.password is None


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "run"])
def test_commands_refuse_an_open_page_in_one_message(command, tmp_path):
    config = tmp_path / "open.toml"
    config.write_text('[cameras.porch]\nsource = "porch.jpg"\n[web]\nlisten = "0.0.0.0:8080"\n')
    refusal = edgesight(command, "-c", config)
    [message] = refusal.stderr.splitlines()
    assert refusal.returncode == 2
    assert all(part in message for part in ("open.toml", "web.password_file", "a password is required"))
