"""The daemon's parts, set up from a config and brought in line with the next one."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from edgesight import __version__
from edgesight.boards import system
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Ended
from edgesight.cameras.privacy import Gate, Masks
from edgesight.cameras.reader import Progress
from edgesight.config.edits import edits_path, original_of, problems_of
from edgesight.config.schema import Config
from edgesight.errors import InputError, Unavailable
from edgesight.files import file_fingerprint, make_private
from edgesight.inference.predictor import Predictor
from edgesight.inference.tpus import TpuAllocator
from edgesight.models.catalogue import is_promptable
from edgesight.mqtt.publisher import Publisher
from edgesight.redaction import redact
from edgesight.results import Report
from edgesight.service.camera import CameraLoop
from edgesight.service.preflight import check_files
from edgesight.stats import (
    WORKING,
    CameraStats,
    Health,
    ModelStats,
    MqttStats,
    OutboxStats,
    PageStats,
    PictureStats,
    Stats,
    assess,
)
from edgesight.teaching.notes import is_taught_file

if TYPE_CHECKING:
    from edgesight.pictures.archive import PictureArchive
    from edgesight.remote.server import ModelServer
    from edgesight.teaching.sharing import SharedBases
    from edgesight.web.server import WebServer


class ModelKey(NamedTuple):
    """All that goes into a running model."""

    settings: tuple[object, ...]
    files: tuple[str, ...]


CAMERA_STOP_SECONDS = 0.5
APPLY_SECONDS = 10.0
PAGE_FILES = ("taught", "recent-events.jsonl")  # in `state_dir`, beside the edits


class ModelRegistry:
    """The running models. Its dicts are replaced and never changed, so any thread may read them."""

    def __init__(self, config: Config) -> None:
        self._tpus = TpuAllocator(config)
        self.by_name: dict[str, Predictor] = {}
        self._model_keys: dict[str, ModelKey] = {}
        self._from_edits: set[str] = set()  # these may fail, but never end the run
        self._bases: SharedBases | None = None  # from the first taught model on

    @property
    def fatal(self) -> InputError | None:
        """Why a model can never run, where only its runtime could tell."""
        needed = (model for name, model in self.by_name.items() if name not in self._from_edits)
        return next((model.fatal for model in needed if model.fatal), None)

    @property
    def are_running(self) -> bool:
        return all(model.stats().backend for model in self.by_name.values())

    def outdated_by(self, config: Config, *, reread_files: bool) -> set[str]:
        """The models that `config` no longer uses, or that must be loaded again for it."""
        wanted = _model_keys(config)
        return {
            name
            for name, key in self._model_keys.items()
            if name not in wanted
            or wanted[name].settings != key.settings
            or (reread_files and wanted[name].files != key.files)
        }

    def close(self, names: set[str]) -> None:
        """Stop these models, and forget them."""
        closing = [self.by_name[name] for name in names]
        self.by_name = {name: model for name, model in self.by_name.items() if name not in names}
        self._model_keys = {name: self._model_keys[name] for name in self.by_name}
        with ThreadPoolExecutor(len(closing) or 1) as closers:  # so the waits for hung workers don't add up
            list(closers.map(lambda model: model.close(), closing))

    def open_missing(self, config: Config) -> None:
        """Start the models of `config` that aren't running. The others take on its settings."""
        wanted = _model_keys(config)
        self._from_edits = config.models_in_use - original_of(config).models_in_use
        self._tpus.configure(config)
        for name, model in self.by_name.items():
            model.settings = config.models[name]
            model.review_corals()
        missing = [name for name in wanted if name not in self.by_name]
        opened = {name: self._open(name, config) for name in missing}
        self.by_name, self._model_keys = self.by_name | opened, wanted | self._model_keys
        for model in opened.values():
            model.start()

    def _open(self, name: str, config: Config) -> Predictor:
        settings = config.models[name]
        if settings.path and is_taught_file(settings.path):
            from edgesight.teaching.sharing import SharedBases

            self._bases = self._bases or SharedBases()
            if predictor := self._bases.open(name, config, self._tpus):
                return predictor
        return Predictor(name, settings, config, self._tpus)


def _model_keys(config: Config) -> dict[str, ModelKey]:
    """For each model in use, all that goes into it. One that nothing uses gets no worker."""
    in_use = config.models_in_use
    return {
        name: _model_key(name, config)
        for name, settings in config.models.items()
        if name in in_use or (config.web and is_promptable(settings))
    }


def _model_key(name: str, config: Config) -> ModelKey:
    settings = config.models[name]
    files = filter(None, (settings.path, settings.edgetpu_path, settings.labels_file))
    hardware = (config.edgetpu, config.gpu, config.capi, config.plugins)
    broker = (config.mqtt, config.device) if "remote" in settings.backends else None
    loaded = replace(settings, threshold=0, top_k=1)  # those two are read at each inference
    is_first_stage = name in config.first_stage_models
    return ModelKey((loaded, hardware, broker, is_first_stage), tuple(map(file_fingerprint, files)))


class Daemon:
    """The models, cameras, publisher and servers of one config. Only the main thread changes it."""

    check = staticmethod(check_files)  # for the page's edits

    def __init__(self, config: Config) -> None:
        self.config = config
        self.edit_requests: SimpleQueue[Future[None]] = SimpleQueue()  # for the main thread
        self.models = ModelRegistry(config)
        self.cameras: dict[str, CameraLoop] = {}
        self.publisher = Publisher(config)
        self.refused_reload: str | None = None  # why the config that runs isn't the one in the file
        self._leaving: list[CameraLoop] = []  # stopped by a reload, and perhaps not ended yet
        self._progress: defaultdict[str, Progress] = defaultdict(Progress)  # it outlasts a reload
        self._gates: dict[str, Gate] = {}  # so does each of these, since held frames refer to it
        self._set_masks(config)
        self.pictures: PictureArchive | None = None
        self._server: ModelServer | None = None
        self._web: WebServer | None = None
        self._began = time.monotonic()

    def start(self) -> None:
        """Returns at once: downloads, trials and connections go on in the background."""
        self._start_web()
        self.publisher.start()
        self._start_missing()

    def retire(self, config: Config, *, reread_files: bool = True) -> None:
        """A reload's first half: stop what can't change in place. `adopt` follows once it `has_retired`."""
        self._set_masks(config)  # first, for the frame in hand and the last pictures of the cameras that stop
        outdated = self.models.outdated_by(config, reread_files=reread_files)
        moving = self._moves_broker(config)
        leaving = {
            name: loop
            for name, loop in self.cameras.items()
            if config.device != self.config.device
            or loop.config.main_model in outdated
            or not (name in config.cameras and loop.can_adopt(config.cameras[name]))
        }
        for loop in leaving.values():
            loop.stop("reloaded")
        self._leaving = [*self._leaving, *leaving.values()]
        self.cameras = {name: loop for name, loop in self.cameras.items() if name not in leaving}
        if moving or config.served_models != self.config.served_models or outdated & config.served_models:
            self._close_server()
        for loop in leaving.values():
            loop.wait_drained()
        self.models.close(outdated)

    def has_retired(self, timeout: float) -> bool:
        """True once the cameras that `retire` stopped have ended."""
        return all(loop.join(timeout) for loop in self._leaving)

    def adopt(self, config: Config) -> None:
        """A reload's second half: start what is missing, and hand the new config to what still runs."""
        self._leaving = []
        self.publisher.configure(config)
        if config.pictures != self.config.pictures:
            self._close_pictures()
        if config.web != self.config.web:
            self._close_web()
        self.config = config
        self._start_missing()
        self._start_web()

    def close(self) -> None:
        """Stop every part, the publisher last."""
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
        self.publisher.close()

    def endings(self) -> list[Ended]:
        """How each camera ended, once all have. Until then, nothing."""
        endings = [loop.ended for loop in self.cameras.values() if loop.ended]
        return endings if len(endings) == len(self.cameras) else []

    def is_stalled(self) -> bool:
        """One of our own loops is stuck. An absent camera, accelerator or broker doesn't count."""
        return self.publisher.stalled or any(loop.stalled for loop in self._loops)

    def is_enabled(self, camera: str) -> bool:
        """The camera is in the config, and switched on."""
        return camera in self.config.cameras and self.publisher.is_enabled(camera)

    def retry_page(self) -> None:
        """Try again for the page's port, if it couldn't be had."""
        if self._web:
            self._web.listen()

    def outliner(self) -> Predictor | None:
        """The model that outlines what is clicked on the page."""
        return next((model for model in self.models.by_name.values() if is_promptable(model.settings)), None)

    def line_totals(self, camera: str) -> dict[str, dict[str, int]]:
        """Each line's crossings since its last reset, by direction."""
        return self.publisher.line_totals(camera)

    def apply_edits(self) -> None:
        """Have the main thread take on the page's saved edits, and wait for it. Raises EdgesightError."""
        self.edit_requests.put(applied := Future[None]())
        try:
            applied.result(APPLY_SECONDS)
        except TimeoutError:
            raise Unavailable("it is saved, and will apply once the daemon is less busy") from None

    def stats(self) -> Stats:
        """The payload of the `stats` topic."""
        cameras, models, mqtt, outbox, pictures = self._part_stats()
        workers = {pid for model in self.models.by_name.values() for pid in model.worker_pids()}
        return Stats(
            device=self.config.device.name,
            version=__version__,
            uptime=round(time.monotonic() - self._began, 1),
            memory_mb=system.memory_mb([os.getpid(), *workers]),
            temperatures=system.temperatures(),
            cameras=cameras,
            models=models,
            mqtt=mqtt,
            outbox=outbox,
            pictures=pictures,
            page=self._page_stats(),
            refused_reload=self._config_problem,
        )

    def health(self) -> Health:
        """That part of `stats` alone, which costs far less."""
        return assess(*self._part_stats(), self._config_problem, self._page_stats())

    @property
    def _config_problem(self) -> str | None:
        return redact("; ".join(filter(None, [self.refused_reload, *problems_of(self.config)]))) or None

    def _part_stats(
        self,
    ) -> tuple[dict[str, CameraStats], dict[str, ModelStats], MqttStats, OutboxStats, PictureStats | None]:
        cameras = {name: loop.stats() for name, loop in self.cameras.items()}
        publisher, pictures = self.publisher, archive.stats() if (archive := self.pictures) else None
        return cameras, self.model_stats(), publisher.mqtt_stats(), publisher.outbox_stats(), pictures

    def _page_stats(self) -> PageStats | None:
        return web.stats() if (web := self._web) else None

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

    def _moves_broker(self, config: Config) -> bool:
        return (config.mqtt, config.device) != (self.config.mqtt, self.config.device)

    def _set_masks(self, config: Config) -> None:
        for name, camera in config.cameras.items():
            masks = Masks.of(camera)
            self._gates.setdefault(name, Gate(masks)).masks = masks

    def _start_missing(self) -> None:
        for path in (edits_path(self.config), *(self.config.device.state_dir / each for each in PAGE_FILES)):
            make_private(path)  # an earlier release stored them under the user's umask
        self.models.open_missing(self.config)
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

    def _start_camera(self, name: str) -> CameraLoop:
        models = self.models.by_name
        loop = CameraLoop(
            name,
            self.config,
            models,
            self.publisher,
            self._observe,
            self._progress[name],
            self._archive,
            self._is_watched,
            self._gates[name],
        )
        loop.start()
        return loop

    def _start_web(self) -> None:
        if self._web is None and self.config.web:
            from edgesight.web.server import WebServer

            self._web = WebServer(self.config.web, self)
        if self._web:
            self._web.configure(self.config)
            self._web.listen()

    def _archive(self, camera: str, frame: Frame | None, report: Report, wait: bool) -> Report:
        return archive.add(camera, frame, report, wait=wait) if (archive := self.pictures) else report

    def _close_pictures(self) -> None:
        archive, self.pictures = self.pictures, None
        if archive:
            archive.close()

    def _observe(self, camera: str, frame: Frame | None, report: Report) -> None:
        if web := self._web:
            web.observe(camera, frame, report)

    def _is_watched(self, camera: str) -> bool:
        return bool((web := self._web) and web.is_watched(camera))

    def _close_server(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()

    def _close_web(self) -> None:
        web, self._web = self._web, None
        if web:
            web.close()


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
    if broker != "failed":
        words.append("broker connected" if broker in WORKING else "connecting to the broker")
    return "; ".join(filter(None, [*words, health.problem]))
