"""What is noted during a soak for its verdict: the saved pictures, and when the quiet camera dozed."""

from contextlib import suppress

from tests.soak.page import clip_fault, picture_fault

MOST_FETCHED = 3  # events, after each round
SAFE_FROM_PRUNING = 15  # the quota holds the pictures of more events than this


class PictureRecord:
    """`folder` is where the daemon saves them, and `quota` is in bytes."""

    def __init__(self, page, folder, quota):
        self.folder, self.quota = folder, quota
        self.faults = []
        self.fetched = []  # the events' pictures that were there and sound
        self.clips = 0  # that were there and sound
        self.largest = 0  # bytes in the folder
        self._page = page

    def inspect(self, serial):
        """Measure the folder, and fetch the pictures of the newest tracks that started after `serial`."""
        self.largest = max(self.largest, self._size())
        # Only a `start` is sure to have a picture of its own, and not one from during a fault.
        starts = [event for event in self._events_after(serial) if event["type"] == "start"]
        for event in [event for event in starts if event.get("picture")][:MOST_FETCHED]:
            for key in ("picture", "crop"):
                self._fetch(event, key)
        for name in [event["clip"] for event in self._events_after(serial) if event.get("clip")][
            :MOST_FETCHED
        ]:
            if (answer := self._page.get(f"pictures/{name}")).ok:  # else it is being written, or is pruned
                self.faults += [f"{name} {fault}"] if (fault := clip_fault(answer.content)) else []
                self.clips += not fault

    def _fetch(self, event, key):
        name = event[key]
        if not (answer := self._page.get(f"pictures/{name}")).ok:
            answer = self._page.get(f"pictures/{name}")  # a busy daemon may only now have written it
        if not answer.ok:
            if len(self._events_after(event["serial"])) < SAFE_FROM_PRUNING:
                self.faults.append(f"{name} was answered with {answer.status_code}")
        elif fault := picture_fault(answer.content, is_whole_frame=key == "picture"):
            self.faults.append(f"{name} {fault}")
        else:
            self.fetched.append(name)

    @property
    def pruned(self):
        """How many of the fetched pictures have since been deleted."""
        return sum(not (self.folder / name).exists() for name in self.fetched)

    def _events_after(self, serial):
        """Newest first."""
        events = self._page.get("api/events", count=100).json()["events"]
        return [event for event in events if event["serial"] > serial]

    def _size(self):
        """All are listed before any is measured, so those that count were there at one moment."""
        paths, size = [], 0
        for day in list(self.folder.glob("????-??-??")):
            with suppress(FileNotFoundError):
                paths += day.iterdir()
        for path in paths:
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size


class DozeRecord:
    """One camera's part of each `stats` message, boiled down."""

    def __init__(self):
        self.wakes = []  # when it was first seen awake after dozing, in Unix seconds
        self.dozed = 0  # frames never decoded, over all reloads and restarts
        self._last = {}

    def note(self, camera, moment):
        if self._last.get("dozing") and camera.get("online") and not camera["dozing"]:
            self.wakes.append(moment)
        self.dozed += max(camera.get("dozed", 0) - self._last.get("dozed", 0), 0)
        self._last = camera
