"""Keeps the model of each state that is taught on the page in step with its examples."""

import logging
import tempfile
import threading
from pathlib import Path
from typing import Any

from edgesight.config.schema import Config
from edgesight.config.taught import MODEL_FILES, is_sound
from edgesight.device.commands import Commands, Refresh
from edgesight.errors import EdgesightError, InputError
from edgesight.plumbing.files import checksum_path, record_checksum
from edgesight.teaching.stored_examples import Example, Examples

log = logging.getLogger(__name__)

SETTLE_SECONDS = 0.5  # taps in quick succession share a training
RETRY_SECONDS = 60.0
CROP_SIDE = 640


class Trainer:
    """Trains on a thread of its own. Any thread may call its methods."""

    def __init__(self, commands: Commands) -> None:
        self.problems: list[str] = []  # of the latest round
        self._commands = commands
        self._due, self._closing = threading.Event(), threading.Event()
        self._outcomes: dict[Path, dict[str, Any]] = {}  # by model file: its evaluation, or its `problem`
        threading.Thread(target=self._run, name="teaching", daemon=True).start()

    def wake(self) -> None:
        """Look for models to train, as examples, a box, the classes or a mask may have changed."""
        self._due.set()

    def close(self) -> None:
        """Stop, without waiting for a training in progress."""
        self._closing.set()
        self._due.set()

    def described(self) -> list[dict[str, Any]]:
        """Each taught state's examples, and how far its model is."""
        config, described = self._commands.state.config, []
        for camera, name in config.taught_states:
            examples = Examples(config, camera, name)
            entry: dict[str, Any] = {"camera": camera, "name": name, "examples": []}
            try:
                in_use, listed = examples.in_use(), examples.all()
            except InputError as error:
                entry["problem"] = str(error)
            else:
                entry["examples"] = [one._asdict() | {"time": examples.time_of(one.file)} for one in listed]
                path = examples.model_path(in_use)
                entry |= self._outcomes.get(path, {})
                is_ready = path == _running_model(config, camera, name)
                entry["stage"] = "ready" if is_ready else "training" if in_use else "untaught"
            described.append(entry)
        return described

    def _run(self) -> None:
        while True:
            self._due.wait(RETRY_SECONDS if self.problems else None)
            if self._closing.wait(SETTLE_SECONDS):
                return
            self._due.clear()
            config, problems = self._commands.state.config, []
            for camera, name in config.taught_states:
                try:
                    if not config.cameras[camera].withheld:  # or it would learn from black pictures
                        self._update(Examples(config, camera, name), _running_model(config, camera, name))
                except Exception as error:  # whatever it was, the other states still need this thread
                    problems.append(f"the state {name} of {camera} can't be trained: {error}")
                    if problems[-1] not in self.problems:
                        is_bug = not isinstance(error, EdgesightError | OSError)
                        log.error("%s", problems[-1], exc_info=is_bug)
            self.problems = problems

    def _update(self, examples: Examples, running: Path | None) -> None:
        in_use = examples.in_use()
        path = examples.model_path(in_use)
        if in_use and not is_sound(path):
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
        examples.record_classes()
        if running != (path if in_use else None):
            self._commands.run(Refresh())

    def _train(self, examples: Examples, in_use: list[Example], path: Path) -> dict[str, Any]:
        from edgesight.teaching.training import teach

        with tempfile.TemporaryDirectory(prefix="edgesight-examples-") as folder:
            for file, label in in_use:
                Path(folder, label).mkdir(exist_ok=True)
                Path(folder, label, file).write_bytes(examples.crop(file, CROP_SIDE, for_training=True))
            evaluation = teach(Path(folder), path, config=self._commands.state.config)
        record_checksum(path)
        suspects = {suspect.path.name: suspect.label for suspect in evaluation.suspects}
        return {"accuracy": evaluation.accuracy, "warnings": evaluation.warnings, "suspects": suspects}


def _running_model(config: Config, camera: str, name: str) -> Path | None:
    model = config.cameras[camera].states[name].model
    return config.models[model].path if model else None
