"""Setting up a network camera through the routes of a real daemon, which begins with none."""

import json
import subprocess
import sys
from base64 import b64decode

import pytest

from edgesight.cameras.picture_formats import decode_still
from tests.cameras.onvif_camera import (
    BOARD,
    MAIN,
    NO_ONVIF,
    NO_SUB_STREAM,
    NONSENSE,
    PASSWORD,
    STRICT,
    SUB,
    USER,
    USUAL,
    Network,
)
from tests.support.daemon import Daemon
from tests.support.system import wait_for

PAGE_PASSWORD = "open sesame"
# The test's own process is outside the namespaces, so this makes its requests.
CLIENT = f"""
import json, sys, requests
for line in sys.stdin:
    path, body = json.loads(line)
    answer = requests.request(
        "GET" if body is None else "POST", "https://{BOARD}:8080/" + path, json=body,
        auth=("", "{PAGE_PASSWORD}"), verify=False, timeout=90,
    )
    print(json.dumps([answer.status_code, answer.text]), flush=True)
"""


class Board(Network):
    def start(self, folder, model):
        tables = {
            "web": {"listen": "0.0.0.0:8080", "password": PAGE_PASSWORD, "edit": True},
            "mqtt": {"enabled": False},
            "models": {"colours": model},
        }
        self.daemon = self.enter_context(Daemon(folder, 1883, prefix=self.on_board, **tables))
        self.daemon.wait_log("is running", 60)
        command = [*self.on_board, "env", "-i", sys.executable, "-W", "ignore", "-c", CLIENT]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._client = self.enter_context(subprocess.Popen(command, text=True, **pipes))

    def ask(self, path, body=None):
        """The answer's JSON, or the text of a refusal."""
        print(json.dumps([path, body]), file=self._client.stdin, flush=True)
        status, text = json.loads(self._client.stdout.readline())
        assert status in (200, 400, 503), text
        assert PASSWORD not in text
        return json.loads(text) if status == 200 else text

    def trial(self, way, address, password=PASSWORD, **keys):
        body = {"way": way, "address": address, "username": USER, "password": password, **keys}
        return self.ask("api/setup/trial", body)


@pytest.fixture(scope="module")
def board(tmp_path_factory, colour_model):
    pytest.importorskip("onvif")
    pytest.importorskip("wsdiscovery")
    with Board(tmp_path_factory.mktemp("cameras")) as board:
        board.start(tmp_path_factory.mktemp("board"), colour_model)
        yield board


@pytest.mark.slow
def test_a_camera_is_found_only_when_asked_for_and_is_saved_with_its_sub_stream(board):
    assert (board.ask("api/state")["cameras"], board.ask("api/setup")["has_onvif"]) == ([], True)
    assert board.ask("api/visits")["visits"] == []
    assert all("address" not in each for each in board.ask("api/setup/search", {"where": "board"}))
    assert board.count("probe") == 0
    found = board.ask("api/setup/search", {"where": "network"})
    assert {each["address"]: each["name"] for each in found} == {
        USUAL: "Front door C200",
        NO_SUB_STREAM: "ONVIF camera",
    }

    tried = board.trial("onvif", USUAL)
    assert (tuple(tried["size"]), tried["note"]) == (SUB, "")
    assert decode_still(b64decode(tried["picture"])).rgb()[100, 100].tolist() == pytest.approx(
        [255, 0, 0], abs=30
    )
    [saved] = board.ask("api/setup/camera", {"name": "door", "token": tried["token"]})["cameras"]
    assert (saved["name"], saved["place"]) == ("door", USUAL)
    source = f"rtsp://{USUAL}:554/stream2"
    assert board.daemon.tables["cameras"] == {
        "door": {"source": source, "username": USER, "password": PASSWORD}
    }
    wait_for(lambda: board.ask("api/state")["stats"]["cameras"]["door"]["online"], 60)
    found = board.ask("api/setup/search", {"where": "network"})
    assert {each["address"]: each["camera"] for each in found} == {USUAL: "door", NO_SUB_STREAM: None}
    assert board.ask("api/setup", {"cameras": {"door": None}})["cameras"] == []
    assert PASSWORD not in board.daemon.log


@pytest.mark.slow
def test_a_camera_with_no_sub_stream_works_and_says_so(board):
    tried = board.trial("onvif", NO_SUB_STREAM)
    assert (tuple(tried["size"]), "No sub-stream" in tried["note"]) == (MAIN, True)


@pytest.mark.parametrize(
    ("address", "password", "words"),
    [
        (NONSENSE, PASSWORD, "makes no sense as ONVIF"),
        (NO_ONVIF, PASSWORD, "doesn't answer"),
        (NO_SUB_STREAM, "a slip", "refused the user name or the password"),
        (f"{USUAL}/onvif", PASSWORD, "expected the camera's address"),
        (f"{USUAL}:99999", PASSWORD, "expected the camera's address"),
    ],
)
def test_a_failure_names_its_cause(board, address, password, words):
    assert words in board.trial("onvif", address, password)


@pytest.mark.slow
@pytest.mark.parametrize(("brand", "size"), [("TP-Link Tapo", SUB), ("Reolink", MAIN), ("Uniview", MAIN)])
def test_a_brand_gives_the_sub_stream_or_else_the_main_one(board, brand, size):
    tried = board.trial("brand", NO_ONVIF, brand=brand)
    assert (tuple(tried["size"]), bool(tried["note"])) == (size, size == MAIN)


def test_the_wrong_brand_says_that_there_is_no_such_stream(board):
    assert "no stream at the paths that Axis uses" in board.trial("brand", NO_ONVIF, brand="Axis")


@pytest.mark.slow
def test_wrong_passwords_stop_before_a_camera_would_lock_its_account(board):
    def wrong_logins():
        return board.count("wrong ONVIF login") + board.count("wrong RTSP login")

    before = wrong_logins()
    for way in ("onvif", "brand", "onvif"):
        refusal = board.trial(way, STRICT, "a slip", brand="Reolink")
        assert "refused the user name or the password" in refusal
    for way, address in (("onvif", STRICT), ("brand", STRICT), ("url", f"rtsp://{STRICT}/stream2")):
        assert "could lock the camera's account" in board.trial(way, address, "a slip", brand="Reolink")
    wait_for(lambda: wrong_logins() >= before + 3)
    assert wrong_logins() == before + 3
