"""The daemon's parts, set up from a config and brought in line with the next one."""

from __future__ import annotations

import os
import pkgutil
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any

from edgesight import __version__
from edgesight.boards import system
from edgesight.cameras.frame_queue import Ended
from edgesight.cameras.privacy import Gate, Masks
from edgesight.cameras.reader import Progress
from edgesight.config.labels import known_labels
from edgesight.config.schema import Config, WebConfig
from edgesight.device.commands import Commands
from edgesight.device.state import DeviceState, Sink
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import is_promptable
from edgesight.mqtt.publisher import Publisher
from edgesight.plumbing.files import make_private
from edgesight.plumbing.redaction import redact
from edgesight.service.camera import CameraLoop
from edgesight.service.models import ModelRegistry
from edgesight.values.stats import WORKING, Health, ModelStats, Stats, assess

if TYPE_CHECKING:
    from edgesight.alerts.notifier import Notifier
    from edgesight.alerts.rules import AlertRules
    from edgesight.pictures.archive import PictureArchive
    from edgesight.remote.server import ModelServer
    from edgesight.teaching.trainer import Trainer
    from edgesight.web.server import WebServer

CAMERA_STOP_SECONDS = 0.5
ONCE_PUBLIC = ("edits.toml", "taught", "recent-events.jsonl")  # an earlier release left these readable

NOTIFIER = "edgesight.alerts.notifier:Notifier"
# The optional sinks that send finished reports on, each with the test of whether a config needs it. A class
# here is imported only then. It is made from the DeviceState, and has `take` and `close`.
OUTPUTS: dict[str, Callable[[Config], bool]] = {
    NOTIFIER: lambda config: any(alert.notify for alert in config.alerts.values()),
}


class Daemon:
    """The state, models, cameras and sinks of one config. Only the main thread changes it."""

    def __init__(self, config: Config) -> None:
        self.state = DeviceState(config)
        self.commands = Commands(self.state)
        self.publisher = Publisher(self.commands)
        self.models = ModelRegistry(config)
        self.cameras: dict[str, CameraLoop] = {}
        self.pictures: PictureArchive | None = None
        self._alerts: AlertRules | None = None
        self._outputs: dict[str, Any] = {}  # replaced and never changed, as the cameras' threads read it
        self.trainer: Trainer | None = None  # from the first taught state on
        self.refused_reload: str | None = None  # why the config that runs isn't the one in the file
        self.troubled_since: dict[str, float] = {}  # by "<kind>/<name>", for each part that has a problem
        self._leaving: list[CameraLoop] = []  # stopped by a reload, and perhaps not ended yet
        self._progress: defaultdict[str, Progress] = defaultdict(Progress)  # kept across reloads
        self._gates: dict[str, Gate] = {}  # kept across reloads too, since held frames refer to them
        self._reopens_state = False  # between `retire` and `adopt`
        self._server: ModelServer | None = None
        self._web: WebServer | None = None
        self._began = time.monotonic()

    @property
    def config(self) -> Config:
        """The config that runs."""
        return self.state.config

    @property
    def notifier(self) -> Notifier | None:
        """The output that sends alerts to phones, once a config has needed it."""
        return self._outputs.get(NOTIFIER)

    @property
    def sinks(self) -> list[Sink]:
        """The takers of the cameras' reports, in order. The first two add alerts and pictures to them."""
        sinks = self._alerts, self.pictures, self.publisher, self.state, *self._outputs.values(), self._web
        return [sink for sink in sinks if sink]

    def start(self) -> None:
        """Start every part, and return at once: downloads, trials and connections go on in the background."""
        self.state.start()
        self._start_web()
        self.publisher.start()
        self._start_missing()

    def retire(self, config: Config, *, reread_files: bool = True, is_restored: bool = False) -> None:
        """A change's first half: stop what can't change in place. `adopt` follows once it `has_retired`."""
        config = self.state.reviewed(config)
        self._set_masks(config)  # first, for the frame in hand and the last pictures of the cameras that stop
        self._reopens_state = is_restored or config.device != self.config.device
        outdated = self.models.outdated_by(config, reread_files=reread_files)
        leaving = {
            name: loop
            for name, loop in self.cameras.items()
            if self._reopens_state
            or loop.config.main_model in outdated
            or not (name in config.cameras and loop.can_adopt(config.cameras[name]))
        }
        for loop in leaving.values():
            loop.stop("reloaded")
        self._leaving = [*self._leaving, *leaving.values()]
        self.cameras = {name: loop for name, loop in self.cameras.items() if name not in leaving}
        served = config.served_models
        if self.moves_broker(config) or served != self.config.served_models or outdated & served:
            self._close_server()
        for loop in leaving.values():
            loop.wait_drained()
        self.models.close(outdated)

    def has_retired(self, timeout: float) -> bool:
        """True once the cameras that `retire` stopped have ended."""
        return all(loop.join(timeout) for loop in self._leaving)

    def adopt(self, config: Config) -> None:
        """A change's second half: start what is missing, and hand the new config to what still runs."""
        before, self._leaving = self.config, []
        self.publisher.retire(self.state.reviewed(config))
        if self._reopens_state:
            self._close_sinks()
            self.publisher.close()
            self.state.close()
            self.state = self.commands.state = DeviceState(config, earlier=self.state)
            self.publisher = Publisher(self.commands)
            self.state.start()
            self.publisher.start()
        else:
            with self.state.lock:
                self.state.configure(config)
                self.publisher.adopt(self.config)
        if config.pictures != before.pictures:
            self._close_pictures()
        if _server_keys(config.web) != _server_keys(before.web):
            self._close_web()
        self._start_missing()
        self._start_web()

    def close(self) -> None:
        """Stop every part, the state last."""
        for loop in self.cameras.values():
            loop.stop("stopped")
        self._close_server()
        for loop in self.cameras.values():
            loop.wait_drained()
        self.models.close(set(self.models.by_name))  # first, to free any loop that waits for a hung worker
        give_up = time.monotonic() + CAMERA_STOP_SECONDS
        for loop in self._loops:
            loop.join(give_up - time.monotonic())
        self._close_web()
        self._close_pictures()
        if self.trainer:
            self.trainer.close()
        self._close_sinks()
        self.publisher.close()
        self.state.close()

    def endings(self) -> list[Ended]:
        """How each camera ended, or an empty list until all have."""
        endings = [loop.ended for loop in self.cameras.values() if loop.ended]
        return endings if len(endings) == len(self.cameras) else []

    def is_stalled(self) -> bool:
        """Whether one of our own loops is stuck. An absent camera, accelerator or broker doesn't count."""
        return self.publisher.stalled or any(loop.stalled for loop in self._loops)

    def is_enabled(self, camera: str) -> bool:
        """Whether the camera is in the config, is switched on, and isn't withheld."""
        config = self.config.cameras.get(camera)
        return config is not None and not config.withheld and self.state.is_on(camera)

    def retry_page(self) -> None:
        """Try again for the page's port, if it couldn't be had."""
        if self._web:
            self._web.listen()

    def outliner(self) -> Predictor | None:
        """The model that outlines what is clicked on the page."""
        return next((model for model in self.models.by_name.values() if is_promptable(model.settings)), None)

    def labels_of(self, camera: str) -> list[str]:
        """The labels that a camera's model knows."""
        return known_labels(self.config, self.config.cameras[camera].model)

    def back_up(self, output: IO[bytes]) -> None:
        """Write a backup for the page, with no secret in it."""
        from edgesight.service import page_backup

        page_backup.back_up(self.commands, output)

    def restore(self, upload: IO[bytes]) -> None:
        """Take on a backup that was sent to the page."""
        from edgesight.service import page_backup

        page_backup.restore(self.commands, upload)

    def is_watched(self, camera: str) -> bool:
        """Whether someone has a camera's live picture open."""
        return bool((web := self._web) and web.is_watched(camera))

    def moves_broker(self, config: Config) -> bool:
        """Whether a config needs a new connection."""
        return (config.mqtt, config.device) != (self.config.mqtt, self.config.device)

    def stats(self) -> Stats:
        """The payload of the `stats` topic."""
        workers = {pid for model in self.models.by_name.values() for pid in model.worker_pids()}
        return Stats(
            device=self.config.device.name,
            version=__version__,
            uptime=round(time.monotonic() - self._began, 1),
            memory_mb=system.memory_mb([os.getpid(), *workers]),
            temperatures=system.temperatures(),
            **self._part_stats(),
        )

    def health(self) -> Health:
        """The `health` of `stats` alone, which costs far less."""
        health = assess(**self._part_stats())
        keys = (f"{part.kind}/{part.name or ''}" for part in health.parts if part.cause)
        self.troubled_since = {key: self.troubled_since.get(key, time.monotonic()) for key in keys}
        return health

    def _part_stats(self) -> dict[str, Any]:
        """What each part reports, by the names that `Stats` and `assess` share."""
        file, trainer = self.config.file, self.trainer
        problems = [*(file.problems if file else ()), *(trainer.problems if trainer else ())]
        optional: dict[str, Any] = {"pictures": self.pictures, "page": self._web, "alerts": self.notifier}
        return {
            "cameras": {name: loop.stats() for name, loop in self.cameras.items()},
            "models": self.model_stats(),
            "mqtt": self.publisher.stats(),
            "outbox": self.state.stats(),
            "refused_reload": redact("; ".join(filter(None, [self.refused_reload, *problems]))) or None,
            **{name: part.stats() for name, part in optional.items() if part},
        }

    def model_stats(self) -> dict[str, ModelStats]:
        """Each running model's part of `stats`."""
        server = self._server
        return {
            name: replace(model.stats(), served=server.served(name) if server else 0)
            for name, model in self.models.by_name.items()
        }

    @property
    def _loops(self) -> list[CameraLoop]:
        return [*self.cameras.values(), *self._leaving]

    def _set_masks(self, config: Config) -> None:
        for name, camera in config.cameras.items():
            masks = Masks.of(camera)
            self._gates.setdefault(name, Gate(masks)).masks = masks

    def _start_missing(self) -> None:
        for name in ONCE_PUBLIC:
            make_private(self.config.device.state_dir / name)
        self._set_masks(self.config)
        self.models.open_missing(self.config)
        self._start_sinks()
        if self.pictures is None and self.config.pictures:
            from edgesight.pictures.archive import PictureArchive

            self.pictures = PictureArchive(self.config)
        for name, loop in self.cameras.items():
            loop.adopt(self.config.cameras[name], self.models.by_name)
        started = {name: self._start_camera(name) for name in self.config.cameras if name not in self.cameras}
        running = self.cameras | started
        self.cameras = {name: running[name] for name in self.config.cameras}
        if self._server is None and (served := self.config.served_models):
            from edgesight.remote.server import ModelServer

            self._server = ModelServer(self.config, {name: self.models.by_name[name] for name in served})
            self._server.start()
        if self.trainer is None and self.config.taught_states:
            from edgesight.teaching.trainer import Trainer

            self.trainer = Trainer(self.commands)
        if self.trainer:
            self.trainer.wake()

    def _start_sinks(self) -> None:
        if self._alerts is None and self.config.alerts:
            from edgesight.alerts.rules import AlertRules

            self._alerts = AlertRules(self.state)
        for name, is_needed in OUTPUTS.items():
            if name not in self._outputs and is_needed(self.config):
                self._outputs = self._outputs | {name: pkgutil.resolve_name(name)(self.state)}

    def _close_sinks(self) -> None:
        """Close those that hold the DeviceState."""
        outputs, self._outputs, self._alerts = self._outputs, {}, None
        for output in outputs.values():
            output.close()

    def _start_camera(self, name: str) -> CameraLoop:
        loop = CameraLoop(name, self, self.models.by_name, self._progress[name], self._gates[name])
        loop.start()
        return loop

    def _start_web(self) -> None:
        if self._web is None and self.config.web:
            from edgesight.web.server import WebServer

            self._web = WebServer(self.config.web, self)
        if self._web:
            self._web.configure(self.config)
            self._web.listen()

    def _close_pictures(self) -> None:
        archive, self.pictures = self.pictures, None
        if archive:
            archive.close()

    def _close_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

    def _close_web(self) -> None:
        web, self._web = self._web, None
        if web:
            web.close()


def _server_keys(web: WebConfig | None) -> WebConfig | None:
    """The [web] keys whose change needs a new server."""
    return web and replace(web, username=None, password=None, password_file=None, edit=False)


def status_line(daemon: Daemon) -> str:
    """The line that `systemctl status` shows."""
    health = daemon.health()
    cameras = [part for part in health.parts if part.kind == "camera"]
    absent = [
        f"{c.name} (off)" if c.state == "off" else f"{c.name}" for c in cameras if c.state not in WORKING
    ]
    words = [f"{len(cameras) - len(absent)} of {len(cameras)} cameras online"] if cameras else []
    if absent:
        words[0] += f" (not {', '.join(absent)})"
    for name, model in daemon.model_stats().items():
        if model.backend or not model.problem:
            words.append(f"{name} on {model.backend}" if model.backend else f"{name}: {model.reason}")
    broker = next(part.state for part in health.parts if part.kind == "broker")
    if broker not in ("failed", "off"):
        words.append("broker connected" if broker in WORKING else "connecting to the broker")
    return "; ".join(filter(None, [*words, health.problem]))
