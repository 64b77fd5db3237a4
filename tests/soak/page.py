"""The live page as a browser uses it, with a record of what each save should have left."""

import io
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from typing import NamedTuple

import av
import cv2
import numpy as np
import requests

from tests.support.system import free_port, wait_for

DRAWN = "drawn"  # the name of the page's zones and lines
MASK_TOP = 0.92  # every privacy mask covers the picture below this


class Target(NamedTuple):
    """A camera's key, or with a `name`, one of the tables under that key."""

    camera: str
    key: str
    name: str | None = None


class Page:
    """Each request has a connection of its own, so none stays open in the daemon."""

    def __init__(self, timeout):
        self.listen = f"127.0.0.1:{free_port()}"
        self.saves = Counter()  # by outcome
        self._timeout, self._is_behind = timeout, False
        self._possible = {}  # by target: the values that it may have; two if a save was cut short

    def get(self, path, **query):
        """Tried twice, as a daemon that is held up for long drops the connections that it hasn't read."""
        with suppress(requests.ConnectionError):
            return self._get(path, query)
        return self._get(path, query)

    def is_up(self):
        with suppress(requests.ConnectionError):
            return self.get("healthz").ok
        return False

    def state(self):
        answer = self.get("api/state")
        answer.raise_for_status()
        return answer.json()

    def save(self, values):
        """`values` are by target, and None removes one. Returns the outcome."""
        with self.saving(values) as outcomes:
            pass
        return outcomes[0]

    @contextmanager
    def saving(self, values):
        """The request is made while the block runs. It gives a list, which gets the outcome."""
        state, outcomes = self.state(), []
        changes = [
            target._asdict() | {"was": shown(state, target), "value": value}
            for target, value in values.items()
        ]
        request = threading.Thread(target=lambda: outcomes.append(self._post(changes)))
        request.start()
        try:
            yield outcomes
        finally:
            request.join()
        (outcome,) = outcomes
        self.saves[outcome] += 1
        assert outcome in ("saved", "disk full", "cut short"), f"a save was answered with {outcome}"
        for target, value in values.items():
            before = self._possible.get(target, [shown(state, target)])
            self._possible[target] = {"saved": [value], "disk full": before}.get(outcome, [*before, value])

    def lost_edits(self):
        """The targets that the page doesn't show as they were saved."""
        state = self.state()
        return [
            f"{target} is {shown(state, target)}, not {' or '.join(map(str, values))}"
            for target, values in self._possible.items()
            if not any(_agrees(shown(state, target), value) for value in values)
        ]

    def forget(self, camera):
        """Its shapes have been turned."""
        self._possible = {key: values for key, values in self._possible.items() if key.camera != camera}

    @contextmanager
    def watching(self, camera):
        """One viewer has the camera's live picture open, at two frames a second."""
        done, views = threading.Event(), []

        def watch():
            while not done.wait(0.5):
                with suppress(requests.RequestException):  # the daemon may be down
                    views.append(self.get("api/live", camera=camera, viewer="soak").status_code)

        viewer = threading.Thread(target=watch)
        viewer.start()
        try:
            wait_for(lambda: views, self._timeout)
            yield
        finally:
            done.set()
            viewer.join()
        assert set(views) <= {200, 204}, f"the live picture was answered with {set(views)}"

    def _get(self, path, query):
        return requests.get(f"http://{self.listen}/{path}", params=query, timeout=self._timeout)

    def _post(self, changes):
        try:
            answer = requests.post(f"http://{self.listen}/api/edits", json=changes, timeout=self._timeout)
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            return "cut short"
        except requests.RequestException as error:
            return repr(error)
        if answer.ok:
            self._is_behind = False
            return "saved"
        if answer.status_code == 503 and "No space left" in answer.text:
            return "disk full"
        # A busy daemon applies a save late, so the next can also find that its `was` is out of date.
        if "less busy" in answer.text or (answer.status_code == 409 and self._is_behind):
            self._is_behind = True
            return "cut short"
        return f"{answer.status_code} {answer.text}"


def shown(state, target):
    """A target's value in the page's state. None if there is no such table."""
    value = next(camera for camera in state["cameras"] if camera["name"] == target.camera)[target.key]
    return value if target.name is None else dict(value).get(target.name)


def _agrees(value, saved):
    """The page shows a table with its defaults filled in."""
    if isinstance(value, dict) and isinstance(saved, dict):
        return saved.items() <= value.items()
    return value == saved


def first_edits(cameras):
    """A zone and a privacy mask for each camera."""
    zones = {Target(camera, "zones", DRAWN): {"polygon": _rectangle(0.6, 0)} for camera in cameras}
    return zones | {Target(camera, "privacy_masks"): [_rectangle(0, MASK_TOP)] for camera in cameras}


def random_edits(cameras, dice):
    """Two changes for one save. A zone or a line is drawn, moved or removed."""
    x = dice.randrange(55, 75) / 100
    zone, line = {"polygon": _rectangle(x, 0)}, {"start": [x, 1], "end": [x, 0]}
    choices = {
        ("zones", DRAWN): dice.choice((zone, zone | {"dwell": 1}, None)),
        ("lines", DRAWN): dice.choice((line, None)),
        ("min_score", None): dice.randrange(50, 56) / 100,
        ("privacy_masks", None): [_rectangle(0, dice.randrange(88, round(100 * MASK_TOP)) / 100)],
    }
    return {Target(dice.choice(cameras), *key): choices[key] for key in dice.sample(list(choices), 2)}


def _rectangle(left, top):
    """It reaches to the lower right corner."""
    return [[left, top], [1, top], [1, 1], [left, 1]]


def picture_fault(jpeg, *, is_whole_frame):
    """What is wrong with a saved picture, if anything."""
    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE) if jpeg else None
    if pixels is None:
        return "is no JPEG"
    return _mask_fault(pixels) if is_whole_frame else None


def clip_fault(mp4):
    """What is wrong with a saved clip, if anything."""
    try:
        with av.open(io.BytesIO(mp4)) as clip:
            frames = [frame.to_ndarray(format="gray") for frame in clip.decode(video=0)]
    except av.FFmpegError:
        return "is no video"
    return next(filter(None, map(_mask_fault, frames)), None) if frames else "is empty"


def _mask_fault(pixels):
    is_covered = np.median(pixels[round(MASK_TOP * len(pixels)) :]) <= 16
    return None if is_covered else "shows what the page's privacy mask hides"
