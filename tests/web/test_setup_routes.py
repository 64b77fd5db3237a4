"""The routes of Settings and Visits, on a real daemon with a real broker."""

import csv
import io
import json
import re
import zipfile
from base64 import b64decode

import pytest
import requests

from edgesight import limits
from edgesight.cameras.picture_formats import decode_still
from tests.cameras.http_camera import Handler, Login, once, serving
from tests.support.broker import broker_with_login
from tests.support.daemon import Daemon
from tests.support.system import edgesight, free_port, is_listening, wait_for
from tests.teaching.doors import door
from tests.web.yard import HEIGHT, WIDTH, Camera

PAGE, CAMERA, BROKER, PHONE, IN_URL = "open sesame", "lens-cap-9", "stone-crow-4", "tok3n-of-a-phone", "qu3ry"
DOOR = (0.5, 0, 0.75, 1 / 3)
MASK = [[0.8, 0.6], [1, 0.6], [1, 1], [0.8, 1]]


class Board(Daemon):
    """Every answer that it gives is searched for the secrets."""

    def __init__(self, folder, model, port=1883, **tables):
        self.page_port, self.password = free_port(), PAGE
        web = {"listen": f"127.0.0.1:{self.page_port}", "password": PAGE, "edit": True}
        usual = {"web": web, "models": {"colours": model}, "mqtt": {"enabled": False}}
        super().__init__(folder, port, **usual | tables)

    def start(self):
        super().start()
        wait_for(lambda: is_listening(self.page_port), 60)
        return self

    def ask(self, path, body=None, **options):
        method = "GET" if body is None and "data" not in options else "POST"
        options = {"auth": ("", self.password), "json": body, "timeout": 60} | options
        answer = requests.request(method, f"http://127.0.0.1:{self.page_port}/{path}", **options)
        assert answer.status_code != 500, self.log
        assert secrets_in(answer.content) == []
        return answer

    def get(self, path, body=None, **options):
        answer = self.ask(path, body, **options)
        assert answer.ok, answer.text
        return answer.json()

    def upload(self, backup, piece=limits.WEB_BODY_BYTES // 2):
        for at in range(0, len(backup), piece):
            path, headers = (
                f"api/setup/backup?at={at}&size={len(backup)}",
                {"Content-Type": "application/zip"},
            )
            answer = self.ask(path, data=backup[at : at + piece], headers=headers)
        return answer

    def wait_online(self, camera):
        wait_for(lambda: self.get("api/state")["stats"]["cameras"].get(camera, {}).get("online"), 60)


def secrets_in(content):
    return [each for each in (PAGE, CAMERA, BROKER, PHONE, IN_URL) if each.encode() in content]


def members_of(backup):
    with zipfile.ZipFile(io.BytesIO(backup)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    with zipfile.ZipFile(backup := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return backup.getvalue()


@pytest.fixture(scope="module")
def camera():
    camera = Camera()
    camera.login = Login(CAMERA, "Basic", answer=camera)
    with serving(camera.login) as camera.url:
        camera.with_login = camera.url.replace("://", f"://admin:{CAMERA}@")
        yield camera


@pytest.fixture(scope="module")
def locked_broker(tmp_path_factory):
    with broker_with_login(tmp_path_factory.mktemp("broker"), "shed", BROKER) as broker:
        yield broker


@pytest.fixture(scope="module")
def phone():
    """Its URL for Apprise, and the messages that it got."""
    messages = []

    def take(request):
        messages.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        request.reply("text/plain", status=200 if PHONE in request.path else 403)

    with pytest.MonkeyPatch.context() as patch, serving(take) as url:
        patch.setattr(Handler, "do_POST", Handler.do_GET, raising=False)
        yield f"json://{url.split('/')[2]}/{PHONE}", messages


@pytest.fixture(scope="module")
def board(tmp_path_factory, colour_model, camera, locked_broker, phone):
    """It has a secret in each place that can hold one."""
    folder = tmp_path_factory.mktemp("board")
    (folder / "broker.txt").write_text(BROKER)
    yard = {"source": f"{camera.with_login}&passphrase={IN_URL}", "privacy_masks": [MASK]}
    tables = {
        "cameras": {"yard": yard},
        "mqtt": {"username": "shed", "password_file": "broker.txt"},
        "alerts": {"blue": {"camera": "yard", "labels": ["blue"], "notify": [phone[0]]}},
        "pictures": {},
    }
    with Board(folder, colour_model, locked_broker.port, **tables) as board:
        board.wait_online("yard")
        yield board


@pytest.mark.slow
def test_the_settings_tell_that_there_are_secrets_and_not_what_they_are(board):
    setup = board.get("api/setup")
    assert (setup["cameras"][0]["place"], setup["alerts"][0]["notify"]) == ("127.0.0.1", ["json"])
    assert (setup["mqtt"]["has_password"], setup["has_password"], setup["models"][0]) == (
        True,
        True,
        "colours",
    )
    assert all(board.ask(path).ok for path in ("api/state", "api/edits", "api/events", "metrics"))


@pytest.mark.slow
def test_a_trial_by_url_gives_a_picture_under_the_cameras_masks(board, camera):
    for keys in (
        {"address": camera.with_login},
        {"address": camera.url, "username": "admin", "password": CAMERA},
    ):
        tried = board.get("api/setup/trial", {"way": "url", **keys})
        pixels = decode_still(b64decode(tried["picture"])).rgb()
        assert (tried["size"], pixels[5, 5].min() > 100, pixels[-5, -5].max() < 20) == (
            [WIDTH, HEIGHT],
            True,
            True,
        )


def test_a_trial_says_why_there_is_no_picture(board, camera):
    with serving(once("text/html", b"<html>")) as page, serving(once("text/plain", b"", 404)) as absent:
        causes = {
            camera.url: "refused the login",  # the stored password is not lent to a trial
            page: "127.0.0.1",
            absent: "404",
            f"rtsp://admin:{CAMERA}@127.0.0.1:{free_port()}/": "refused",
            f"rtsp://admin:{CAMERA}/": "no valid host",
            "/dev/video63": "plugged in",
            "gopher://127.0.0.1/": "not a kind of source",
            str(board.config_path): "only in the config file",
            "": "give the camera's URL",
        }
        for address, words in causes.items():
            refusal = board.ask("api/setup/trial", {"way": "url", "address": address})
            assert (refusal.ok, words in refusal.text) == (False, True), refusal.text
    assert camera.login.failures == 0


@pytest.mark.slow
def test_a_camera_is_added_renamed_and_moved_and_its_password_stays_with_its_host(board, camera):
    trial = {"way": "url", "address": camera.url, "username": "admin", "password": CAMERA}
    token = board.get("api/setup/trial", trial)["token"]
    assert "already" in board.ask("api/setup/camera", {"name": "yard", "token": token}).text
    assert "again" in board.ask("api/setup/camera", {"name": "gate", "token": "stale"}).text
    board.get("api/setup/camera", {"name": "gate", "token": token})
    board.get("api/setup", {"alerts": {"any": {"camera": "gate"}}})
    setup = board.get("api/setup/camera", {"name": "drive", "was": "gate"})
    assert [each["camera"] for each in setup["alerts"]] == ["yard", "drive"]
    assert board.tables["cameras"]["drive"]["password"] == CAMERA
    board.wait_online("drive")
    with serving(Login(CAMERA, "Basic")) as elsewhere:
        board.get("api/setup", {"cameras": {"drive": {"source": elsewhere}}})
        assert "password" not in board.tables["cameras"]["drive"]
        board.get("api/setup", {"cameras": {"drive": None}, "alerts": {"any": None}})


@pytest.mark.slow
@pytest.mark.parametrize(
    "patch",
    [
        {"web": {"edit": False}},
        {"plugins": {"mine": {"library": "mine.so"}}},
        {"models": {"colours": {"path": "other.tflite"}}},
        {"device": {"state_dir": "elsewhere"}},
        {"pictures": {"folder": "elsewhere"}},
        {"mqtt": {"password_file": "edgesight.toml"}},
        {"mqtt": {"tls": {"ca_file": "edgesight.toml"}}},
        {"cameras": {"new": {"source": "photo.jpg"}}},
        {"alerts": {"blue": {"notify": ["json://127.0.0.1/?template=/some/file"]}}},
    ],
)
def test_what_names_code_or_a_file_is_left_to_the_config_file(board, patch):
    before = board.tables
    assert "only in the config file" in board.ask("api/setup", patch).text
    if "mqtt" in patch:
        assert "only in the config file" in board.ask("api/setup/broker", patch["mqtt"]).text
    assert board.tables == before


@pytest.mark.parametrize("route", ["", "/search", "/trial", "/camera", "/broker", "/phone"])
def test_a_body_of_the_wrong_shape_is_refused(board, route):
    before, headers = board.tables, {"Content-Type": "application/json"}
    wrong = dict.fromkeys(("where", "address", "name", "host", "url"), (5,))
    for body in ("", "{", "null", "5", "[]", json.dumps(wrong)):
        assert board.ask(f"api/setup{route}", data=body, headers=headers).status_code == 400, body
    assert board.tables == before


def test_the_broker_is_tried_with_the_stored_password_and_another_host_is_not(board, locked_broker):
    before = board.tables
    assert board.get("api/setup/broker", {}) == {}
    assert "refused" in board.ask("api/setup/broker", {"password": "a slip"}).text
    assert "can't reach" in board.ask("api/setup/broker", {"port": free_port()}).text
    # The same broker by another name, so it would let the stored password in.
    assert "refused" in board.ask("api/setup/broker", {"host": "localhost"}).text
    assert board.get("api/setup/broker", {"host": "localhost", "password": BROKER}) == {}
    assert board.tables == before


def test_a_phone_is_tried_by_its_url_or_by_its_alert(board, phone):
    url, messages = phone
    messages.clear()
    for body in ({"url": url}, {"alert": "blue"}):
        board.get("api/setup/phone", body)
    assert [each["message"] for each in messages] == ["This is a test from edgesight."] * 2
    causes = {
        url.replace(PHONE, "other"): "wasn't delivered",
        f"nonsense://{PHONE}": "Apprise doesn't take",
        "": "Apprise doesn't take",
        f"{url}?template=/some/file": "only in the config file",
    }
    for wrong, words in causes.items():
        assert words in board.ask("api/setup/phone", {"url": wrong}).text


@pytest.mark.slow
def test_labels_are_those_of_the_cameras_model(board):
    every = ["red", "green", "blue"]
    assert board.get("api/labels?camera=yard") == {"all": every, "tracked": every}
    board.get("api/setup", {"cameras": {"yard": {"labels": ["blue", "warm"], "groups": {"warm": ["red"]}}}})
    assert board.get("api/labels?camera=yard") == {
        "all": ["warm", "green", "blue"],
        "tracked": ["warm", "blue"],
    }
    board.get("api/setup", {"cameras": {"yard": {"labels": None}}})
    assert board.get("api/labels?camera=yard")["tracked"] == ["warm", "green", "blue"]
    board.get("api/setup", {"cameras": {"yard": {"groups": None}}})
    assert board.ask("api/labels?camera=absent").status_code == 404


def test_a_camera_is_switched_and_a_mode_is_set(board):
    for is_on in (False, True):
        assert board.get("api/commands", {"camera": "yard", "enabled": is_on})["switches"] == {"yard": is_on}
    for mode in ("away", "home"):
        assert board.get("api/commands", {"mode": mode})["mode"] == mode
    for wrong in ({"mode": "asleep at the wheel"}, {"camera": "absent", "enabled": True}, {}):
        assert board.ask("api/commands", wrong).status_code == 400


@pytest.mark.slow
def test_a_visit_is_listed_and_counted(board, camera):
    def frames():
        return board.get("api/state")["stats"]["cameras"]["yard"]["frames"]

    first = frames()
    wait_for(lambda: frames() > first + 15)  # what is there from the start counts as no visit
    camera.show(((0.4, 0.4, 0.6, 0.9), "green"))
    [visit] = wait_for(lambda: board.get("api/visits?label=green")["visits"], 60)
    camera.show()
    assert (visit["camera"], bool(re.fullmatch(r"\d\d:\d\d:\d\d", visit["clock"]))) == ("yard", True)
    assert board.ask(f"pictures/{visit['picture']}").ok
    day = board.get("api/visits?label=green&camera=yard")
    assert (sum(hour["visits"] for hour in day["hours"]), "green" in day["labels"]) == (1, True)
    for query in ("zone=absent", "camera=absent", "day=2001-02-03"):
        other = board.get(f"api/visits?{query}")
        assert (other["visits"], sum(hour["visits"] for hour in other["hours"])) == ([], 0)
    for query in ("", f"?day={day['day']}"):
        rows = csv.DictReader(io.StringIO(board.ask(f"api/report.csv{query}").text))
        assert sum(int(row["count"]) for row in rows if row["label"] == "green") == 1
    for query in ("day=soon", "day=0001-01-01", "day=9999-12-31", "count=0"):
        assert board.ask(f"api/visits?{query}").status_code == 400, query


@pytest.mark.slow
def test_a_backup_holds_no_secret_and_restores_here_and_on_a_new_board(board, colour_model, tmp_path):
    board.get("api/commands", {"mode": "away"})
    visits = wait_for(lambda: board.get("api/visits?label=red&camera=yard")["visits"], 60)
    before, backup = board.tables, board.ask("api/setup/backup").content
    assert secrets_in(b"".join(members_of(backup).values())) == []

    board.get("api/commands", {"mode": "home"})
    board.get("api/setup", {"cameras": {"yard": {"fps": 2}}, "history": {"days": 3}})
    assert board.upload(backup).json() == {}
    assert board.tables == before
    wait_for(lambda: board.get("api/state")["mode"] == "away")
    board.wait_online("yard")

    moved = {"config.toml": members_of(backup)["config.toml"].replace(b"/video?", b"/other?")}
    assert board.upload(zipped(members_of(backup) | moved)).ok
    assert [board.tables["cameras"]["yard"][key] for key in ("username", "password")] == ["admin", CAMERA]
    board.wait_online("yard")

    with Board(tmp_path, colour_model) as new:
        web = new.tables["web"]
        assert (answer := new.upload(backup)).ok, answer.text
        assert (new.tables["cameras"]["yard"]["privacy_masks"], new.tables["web"]) == ([MASK], web)
        assert (new.tables["cameras"]["yard"]["username"], list(new.tables["alerts"])) == ("admin", ["blue"])
        wait_for(lambda: visits[0]["start"] in [each["start"] for each in new.get("api/visits")["visits"]])
    board.get("api/commands", {"mode": "home"})


@pytest.mark.slow
def test_a_backup_can_bring_no_more_than_the_page_may_set(board):
    before, members = board.tables, members_of(board.ask("api/setup/backup").content)
    config = members["config.toml"].decode()
    plain = {"backup.json": members["backup.json"], "config.toml": config}
    plugin = plain | {"config.toml": f'{config}\n[capi]\nlibrary = "mine.so"\n'}
    assert "only in the config file" in board.upload(zipped(plugin)).text
    assert "no backup of edgesight's" in board.upload(b"a letter").text
    headers = {"Content-Type": "application/zip"}
    assert "piece is missing" in board.ask("api/setup/backup?at=9&size=99", data=b"x", headers=headers).text
    files = ["edits.toml", "certificates/camera.pem", "taught/0badf00d/model-1.tflite"]
    moved = {"config.toml": config.replace(str(board.page_port), "9").replace('"state"', '"elsewhere"')}
    assert board.upload(zipped(plain | moved | {f"state/{name}": "" for name in files})).ok
    assert [name for name in files if (board.config_path.parent / "state" / name).exists()] == []
    assert board.tables == before


@pytest.mark.slow
def test_an_example_is_taken_from_an_event_and_given_another_class(board, camera, base_model):
    def examples(**body):
        state = board.get("api/examples", {"camera": "yard", "name": "garage", **body}, params=query)
        return state["taught"][0]["examples"]

    def changes():
        return [each for each in board.get("api/visits?label=open")["visits"] if each["track"] is None]

    def shows(pixels):
        nonlocal query
        scene, _, jpeg = board.ask("api/live?camera=yard&viewer=ann").content.partition(b"\n")
        query = jpeg and {"viewer": "ann", "seen": json.loads(scene)["serial"]}
        return jpeg and abs(decode_still(jpeg).rgb()[:90, 240:360].astype(int) - pixels).mean() < 10

    query, garage = {}, {"box": DOOR, "classes": ["open", "closed"], "examples": "00c0ffee"}
    board.get("api/setup", {"cameras": {"yard": {"states": {"garage": garage}}}})
    for seed, label in enumerate(["closed", "open"]):
        camera.show((DOOR, pixels := door(label, seed)))
        wait_for(lambda pixels=pixels: shows(pixels))
        examples(label=label)
    picture = wait_for(changes, 90)[0]["picture"]
    added = examples(label="closed", picture=picture)[-1]
    crop = board.ask(f"api/examples?camera=yard&name=garage&file={added['file']}&large=1").content
    assert abs(decode_still(crop).rgb((120, 90)).astype(int) - pixels).mean() < 10
    assert [each["label"] for each in examples(label="open", file=added["file"])] == [
        "closed",
        "open",
        "open",
    ]

    of_a_track = wait_for(lambda: board.get("api/visits?label=red&camera=yard")["visits"])[0]["picture"]
    for wrong in (
        {"picture": of_a_track},
        {"picture": "../edgesight.toml"},
        {"file": added["file"], "label": "?"},
    ):
        body = {"camera": "yard", "name": "garage", "label": "open"} | wrong
        assert board.ask("api/examples", body).status_code == 400, wrong


@pytest.mark.slow
def test_a_new_password_ends_the_old_logins_however_it_is_set(colour_model, tmp_path):
    def log_in():
        return board.ask("", data={"password": board.password}, auth=None, allow_redirects=False).cookies

    def is_in(cookies):
        return board.ask("api/state", auth=None, cookies=cookies).ok

    with Board(tmp_path, colour_model) as board:
        phone, desk = log_in(), log_in()
        for wrong in ({"old": "a slip", "new": "long enough"}, {"old": PAGE, "new": "short"}):
            assert board.ask("api/password", wrong).status_code == 400
        changed = board.ask("api/password", {"old": PAGE, "new": "set on the page"}, auth=None, cookies=desk)
        assert [is_in(each) for each in (phone, desk, changed.cookies)] == [False, False, True]
        assert (board.ask("api/state").status_code, board.tables["web"]["password"]) == (
            401,
            "set on the page",
        )
        board.password = "set on the page"
        assert not board.ask("api/commands", {"undo": board.get("api/edits")[0]["version"]}).ok

        board.password = edgesight("password", "-c", board.config_path).stdout.split()[-1]
        board.reload()
        wait_for(lambda: not is_in(changed.cookies))
        latest = log_in()
        assert is_in(latest)

        board.config_path.write_text(board.config_path.read_text().replace(board.password, PAGE))
        board.reload()
        wait_for(lambda: not is_in(latest))
        assert not is_in(phone)  # though its password is back
