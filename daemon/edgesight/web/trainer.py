"""Keeps the model of each state that is taught on the page in step with its examples."""

import logging
import tempfile
import threading
from pathlib import Path
from typing import Any

from edgesight.cameras.privacy import Masks
from edgesight.config.edits import Target, taught_of
from edgesight.config.schema import Config
from edgesight.config.taught import MODEL_FILES
from edgesight.errors import EdgesightError, InputError
from edgesight.files import checksum_path, record_checksum, verified_checksum
from edgesight.web.daemon_view import DaemonView
from edgesight.web.examples import Example, Examples

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.5  # taps in quick succession share a training
RETRY_SECONDS = 60.0
CROP_SIDE = 640


class Trainer:
    """For any thread. Its own starts when there is first a state to train."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._due, self._closing = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._outcomes: dict[Path, dict[str, Any]] = {}  # by model file: its evaluation, or its `problem`

    def examples_of(self, camera: str, name: str) -> Examples:
        """Raises InputError."""
        config = self._daemon.config
        if (target := Target(camera, "states", name)) not in taught_of(config):
            raise InputError(f"{name} is not a state that is taught on this page")
        return _examples(config, target)

    def wake(self) -> None:
        """Examples, a box, the classes or a privacy mask may have changed."""
        config = self._daemon.config
        with self._lock:
            if self._thread is None and config.web and config.web.edit and taught_of(config):
                self._thread = threading.Thread(target=self._run, name="teaching", daemon=True)
                self._thread.start()
        self._due.set()

    def close(self) -> None:
        """It doesn't wait for a training in progress."""
        self._closing.set()
        self._due.set()

    def described(self) -> list[dict[str, Any]]:
        """Each taught state's examples, and how far its model is."""
        config, described = self._daemon.config, []
        running = {model.path for model in config.models.values() if model.path}
        folders = {path.parent for path in running}
        for target in taught_of(config):
            examples = _examples(config, target)
            entry: dict[str, Any] = {"camera": target.camera, "name": target.name, "examples": []}
            try:
                in_use, entry["examples"] = examples.in_use(), [each._asdict() for each in examples.all()]
            except InputError as error:
                entry["problem"] = str(error)
            else:
                path = examples.model_path(in_use)
                entry |= self._outcomes.get(path, {})
                # Without `edit` nothing is trained, so a model from before a new mask stays in use.
                is_ready = path in running or (self._thread is None and examples.folder in folders)
                entry["stage"] = "ready" if is_ready else "training" if in_use else "untaught"
            described.append(entry)
        return described

    def _run(self) -> None:
        has_failed = False
        while True:
            self._due.wait(RETRY_SECONDS if has_failed else None)
            if self._closing.wait(SETTLE_SECONDS):
                return
            self._due.clear()
            config, has_failed = self._daemon.config, False
            for target in taught_of(config):
                try:
                    self._update(_examples(config, target))
                except Exception as error:  # whatever it was, the other states still need this thread
                    is_expected = isinstance(error, EdgesightError | OSError)
                    log.error("%s can't be trained: %s", target, error, exc_info=not is_expected)
                    has_failed = True

    def _update(self, examples: Examples) -> None:
        in_use = examples.in_use()
        path = examples.model_path(in_use)
        if in_use and not verified_checksum(path):
            self._outcomes = {key: each for key, each in self._outcomes.items() if key.parent != path.parent}
            try:
                self._outcomes[path] = self._train(examples, in_use, path)
            except Exception as error:
                self._outcomes[path] = {"problem": f"It can't be trained: {error}"}
                raise
        if self._closing.is_set():
            return
        for outdated in set(examples.folder.glob(MODEL_FILES)) - {path}:
            outdated.unlink()
            checksum_path(outdated).unlink(missing_ok=True)
        models = self._daemon.config.models.values()
        running = {model.path for model in models if model.path and model.path.parent == examples.folder}
        if running != ({path} if in_use else set()):
            self._daemon.apply_edits()

    def _train(self, examples: Examples, in_use: list[Example], path: Path) -> dict[str, Any]:
        from edgesight.teaching.training import teach

        with tempfile.TemporaryDirectory(prefix="edgesight-examples-") as folder:
            for file, label in in_use:
                Path(folder, label).mkdir(exist_ok=True)
                Path(folder, label, file).write_bytes(examples.crop(file, CROP_SIDE, for_training=True))
            evaluation = teach(Path(folder), path, config=self._daemon.config)
        record_checksum(path)
        suspects = {suspect.path.name: suspect.label for suspect in evaluation.suspects}
        return {"accuracy": evaluation.accuracy, "warnings": evaluation.warnings, "suspects": suspects}


def _examples(config: Config, target: Target) -> Examples:
    masks = Masks.of(config.cameras[target.camera])
    return Examples(taught_of(config)[target], config.device.state_dir, masks)
