"""The daemon with its broker and four RTSP cameras, and what can be seen of it from outside."""

import time
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import psutil

from edgesight.graph.networks import self_test
from tests.alerts.phone import Phone
from tests.soak import scenes
from tests.soak.page import Page
from tests.soak.parts import SmallDisk, WallClock
from tests.soak.records import DozeRecord, PictureRecord
from tests.support.broker import Broker, Subscriber
from tests.support.daemon import BASE, DEVICE, Daemon
from tests.support.relay import MqttRelay, Relay
from tests.support.rtsp import RtspCamera
from tests.support.samples import SSD, sample
from tests.support.state_file import query

QUIET = "drive"  # it dozes, and has the state
CAMERAS = (QUIET, "street", "porch", "yard")
RELAYED = CAMERAS[:3]  # the last shows what a relay hides: a refused connection
RECOVERY_TIMEOUT = 180
PAGE_TIMEOUT = 420  # a save shares the interpreter with the cameras, so it is slow on an overloaded machine
DISK_MEBIBYTES = 64  # pictures leave 45 of them to the outbox
# With no window, Mosquitto passes each message on before it acknowledges it.
BROKER_SETTINGS = "allow_anonymous true\nmax_inflight_messages 0"


class Usage(NamedTuple):
    """Of the daemon and its workers together. Memory leaves out mapped files, which others may share."""

    memory_mb: float
    descriptors: int
    threads: int
    processes: int


class Rig(ExitStack):
    """With `people`, the street is real footage watched by SSD MobileNet. Else all cameras show shapes."""

    def __init__(self, folder, seed, *, people):
        super().__init__()
        self.stop_seconds = []  # how long each SIGTERM took
        self.page, self.doze = Page(PAGE_TIMEOUT), DozeRecord()
        self.visit_interval = 30 if people else 15  # seconds
        self._folder, self._seed, self._people = folder, seed, people

    def __enter__(self):
        try:
            self._start_broker()
            self._start_cameras()
            self._start_daemon()
        except BaseException:
            self.close()
            raise
        return self

    @property
    def events(self):
        return [got.json for got in list(self.logger.messages)]

    def wait_healthy(self):
        """Until a later `stats` shows that all is well, every camera has gone on, and no edit is lost."""
        give_up = time.monotonic() + RECOVERY_TIMEOUT
        earlier = self.next_stats()
        while troubles := self._troubles(earlier, stats := self.next_stats()):
            assert time.monotonic() < give_up, f"no recovery in {RECOVERY_TIMEOUT} s: {troubles}"
            earlier = stats

    def next_stats(self):
        self._note_dozing()
        give_up = time.monotonic() + RECOVERY_TIMEOUT
        while not (fresh := self._watcher.received(f"{BASE}/stats", lambda got: not got.retain)):
            assert self.daemon.process.poll() is None, "the daemon has exited"
            assert time.monotonic() < give_up, f"no stats for {RECOVERY_TIMEOUT} s"
            time.sleep(0.1)
        return fresh[-1].json

    def usage(self):
        """The least of some readings, since what a frame or a save holds for a moment is no leak."""
        readings = []
        while len(readings) < 12:
            time.sleep(0.25)
            with suppress(psutil.NoSuchProcess):
                processes = [psutil.Process(self.daemon.process.pid), *self.daemon.children()]
                readings.append([sum(column) for column in zip(*map(_usage_of, processes), strict=True)])
        return Usage(*map(min, zip(*readings, strict=True)))

    @contextmanager
    def editing_the_file(self):
        """Gives the config's tables as the page has left them, and then reloads."""
        tables = self.daemon.tables
        yield tables
        self.daemon.reload(**tables)

    def switch(self, camera, word):
        self.logger.publish(f"{BASE}/{camera}/enabled/set", word)

    def retained(self):
        with Subscriber(self.broker.port) as newcomer:
            newcomer.catch_up()
            return {got.topic: got for got in newcomer.messages}

    def events_recorded(self):
        """By the state file of a daemon that has stopped."""
        path = self.disk.outside / f"{DEVICE}.sqlite3"
        return int(dict(query(path, "SELECT name, value FROM facts"))['["last_seq"]'])

    def state_bytes(self):
        """Of the files in the state folder, the pictures aside. Some come and go."""
        size = 0
        for path in self.disk.outside.iterdir():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    def _note_dozing(self):
        """It uses up the `stats` messages that have come."""
        waiting = self._watcher.messages
        for got in [waiting.pop(0) for _ in range(len(waiting))]:
            if not got.retain:
                self.doze.note(got.json["cameras"].get(QUIET, {}), got.arrived)

    def _troubles(self, earlier, stats):
        causes = [part["cause"] for part in stats["health"]["parts"] if "cause" in part]
        troubles = [cause for cause in causes if "skips ahead" not in cause]  # that is said for a minute more
        for name in CAMERAS:
            before, now = (each["cameras"].get(name, {}) for each in (earlier, stats))
            if not (now.get("online") and before and now["frames"] > before["frames"]):
                troubles.append(f"{name} analyses nothing")
            elif now["skipped"] > before["skipped"]:
                troubles.append(f"{name} is behind")
        troubles += [model["reason"] for model in stats["models"].values() if not model.get("backend")]
        if stats["outbox"]["depth"] > 10:
            troubles.append("the outbox is backed up")
        with suppress(psutil.NoSuchProcess):
            troubles += ["a worker is frozen" for one in self.daemon.children() if one.status() == "stopped"]
        return troubles or self.page.lost_edits()

    def _start_broker(self):
        self.broker = self.enter_context(Broker(BROKER_SETTINGS, persistent=True))
        self.logger = self.enter_context(Subscriber(self.broker.port, f"{BASE}/+/event", client_id="logger"))
        self.broker.stop()  # which saves the logger's session, so that it outlasts a kill
        self.broker.start()
        self.link = self.enter_context(closing(MqttRelay(self.broker.port)))  # the daemon's
        self._watcher = self.enter_context(Subscriber(self.broker.port, f"{BASE}/stats"))

    def _start_cameras(self):
        clips = dict.fromkeys(CAMERAS, scenes.encode_shapes(self._folder / "shapes.mp4"))
        clips[QUIET] = scenes.encode_visit(self._folder / "visit.mp4", self.visit_interval)
        if self._people:
            clips["street"] = scenes.encode_people(self._folder / "people.mp4")
        self.odd_clips = scenes.encode_odd_clips(self._folder, clips[CAMERAS[-1]])
        self.cameras = {name: self.enter_context(RtspCamera(self._folder, clips[name])) for name in CAMERAS}
        self.relays = {
            name: self.enter_context(closing(Relay(self.cameras[name].port, self._seed))) for name in RELAYED
        }

    def _start_daemon(self):
        self.disk = self.enter_context(closing(SmallDisk(self._folder / "state", DISK_MEBIBYTES)))
        self.clock = WallClock(self._folder)
        self.phone = self.enter_context(Phone())
        self.tables = self._make_tables()
        quota = round(1e6 * self.tables["pictures"]["megabytes"])
        self.pictures = PictureRecord(self.page, self.disk.outside / "pictures", quota)
        options = {"env": self.clock.env, "prefix": self.disk.prefix}
        options["env"] |= {"WATCHDOG_USEC": "4000000"}  # so that it logs any loop that is stuck
        self.daemon = Daemon(self._folder, self.link.port, **options, **self.tables).start()
        self.callback(self.daemon.kill)

    def _make_tables(self):
        detector = self_test.write_detector(self._folder / "shapes.tflite")
        models = {"shapes": {"path": detector, "backends": ["xnnpack"], "optimize": False, "deadline": 3}}
        models["door"] = models["shapes"] | {"path": scenes.write_door_model(self._folder / "door.tflite")}
        cameras = {
            name: {
                "source": camera.url.replace(str(camera.port), str(self.relays.get(name, camera).port)),
                "model": "shapes",
                "timeout": 3,
                "zones": {"left": {"polygon": [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]}},
                "lines": {"gate": {"start": [0.5, 1], "end": [0.5, 0]}},
            }
            for name, camera in self.cameras.items()
        }
        cameras["porch"] |= {"motion": False, "refine": {"again": {"model": "shapes"}}}
        cameras[QUIET] |= {"doze": True, "states": {"door": {"model": "door", "box": scenes.DOOR_BOX}}}
        if self._people:
            models["ssd"] = {"path": sample(SSD)}
            cameras["street"] |= {"model": "ssd", "labels": ["person"], "max_inferences": 2}
        return {
            "models": models,
            "cameras": cameras,
            "mqtt": {"keepalive": 4, "backlog_delay": 1, "edit": True},
            "alerts": {
                "visitor": {
                    "camera": QUIET,
                    "on": "cross",
                    "line": "gate",
                    "cooldown": 0,
                    "notify": [self.phone.url],
                },
                "passer": {"camera": "street", "on": "enter", "zone": "left", "cooldown": 5},
            },
            "pictures": {"megabytes": 6 if self._people else 0.6, "clips": True},
            "web": {"listen": self.page.listen, "edit": True, "max_viewers": 1},
        }


def _usage_of(process):
    memory = process.memory_info()
    return Usage((memory.rss - memory.shared) / 2**20, process.num_fds(), process.num_threads(), 1)
