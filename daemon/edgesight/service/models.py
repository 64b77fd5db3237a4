"""The daemon's running models, and which of them a new config must load again."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from edgesight.backends.tpus import TpuAllocator
from edgesight.config.schema import Config
from edgesight.errors import InputError
from edgesight.inference.predictor import Predictor
from edgesight.models.catalogue import is_promptable
from edgesight.plumbing.files import file_fingerprint
from edgesight.teaching.notes import is_taught_file

if TYPE_CHECKING:
    from edgesight.teaching.sharing import SharedBases


class ModelKey(NamedTuple):
    """All that goes into a running model."""

    settings: tuple[object, ...]
    files: tuple[str, ...]


class ModelRegistry:
    """The running models. Its dicts are replaced and never changed, so any thread may read them."""

    def __init__(self, config: Config) -> None:
        self._tpus = TpuAllocator(config)
        self.by_name: dict[str, Predictor] = {}
        self._model_keys: dict[str, ModelKey] = {}
        self._taught: set[str | None] = set()  # these may fail, but never end the run
        self._bases: SharedBases | None = None  # from the first taught model on

    @property
    def fatal(self) -> dict[str, InputError]:
        """The models that can never run, where only their runtime could tell, and why."""
        return {name: m.fatal for name, m in self.by_name.items() if m.fatal and name not in self._taught}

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
        with ThreadPoolExecutor(len(closing) or 1) as closers:  # waits for hung workers overlap
            list(closers.map(lambda model: model.close(), closing))

    def open_missing(self, config: Config) -> None:
        """Start the models of `config` that aren't running. The others take on its settings."""
        wanted = _model_keys(config)
        self._taught = {state.model for state in config.taught_states.values()}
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
    files = filter(None, (settings.path, settings.edgetpu_path, settings.labels_file, settings.decoder_file))
    hardware = (config.edgetpu, config.gpu, config.capi, config.plugins)
    broker = (config.mqtt, config.device) if "remote" in settings.backends else None
    is_first_stage = name in config.first_stage_models
    keys = settings.as_loaded, hardware, broker, is_first_stage
    return ModelKey(keys, tuple(map(file_fingerprint, files)))
