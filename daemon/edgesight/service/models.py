"""The models that the daemon holds open, each shared by everything that uses it."""

from concurrent.futures import ThreadPoolExecutor

from edgesight.config.schema import Config
from edgesight.errors import InputError
from edgesight.inference.candidate import file_fingerprint
from edgesight.inference.outliner import Outliner, is_outliner
from edgesight.inference.predictor import Predictor
from edgesight.inference.tpu_shares import TpuAllocator

Recipe = tuple[object, ...]


class OpenModels:
    """The dicts are replaced and never changed, so any thread may read them."""

    def __init__(self, config: Config) -> None:
        self._tpus = TpuAllocator(config)
        self.by_name: dict[str, Predictor | Outliner] = {}
        self._recipes: dict[str, Recipe] = {}

    @property
    def fatal(self) -> InputError | None:
        """Why a model can never run, where only its runtime could tell."""
        return next((model.fatal for model in self.by_name.values() if model.fatal), None)

    @property
    def are_running(self) -> bool:
        return all(model.stats().backend for model in self.by_name.values())

    def predictor(self, name: str) -> Predictor:
        model = self.by_name[name]
        assert isinstance(model, Predictor)
        return model

    def outdated_by(self, config: Config) -> set[str]:
        wanted = _recipes(config)
        return {name for name, recipe in self._recipes.items() if wanted.get(name) != recipe}

    def close(self, names: set[str]) -> None:
        closing = [self.by_name[name] for name in names]
        self.by_name = {name: model for name, model in self.by_name.items() if name not in names}
        self._recipes = {name: self._recipes[name] for name in self.by_name}
        with ThreadPoolExecutor(len(closing) or 1) as closers:  # so the waits for hung workers don't add up
            list(closers.map(lambda model: model.close(), closing))

    def open_missing(self, config: Config) -> None:
        wanted = _recipes(config)
        self._tpus.configure(config)
        for model in self.by_name.values():
            if isinstance(model, Predictor):
                model.review_corals()
        opened = {name: _make(name, config, self._tpus) for name in wanted if name not in self.by_name}
        self.by_name, self._recipes = self.by_name | opened, wanted | self._recipes
        for model in opened.values():
            model.start()


def _make(name: str, config: Config, tpus: TpuAllocator) -> Predictor | Outliner:
    settings = config.models[name]
    if is_outliner(settings):
        return Outliner(name, settings, config)
    return Predictor(name, settings, config, spare_tpu=name not in _first_stage(config), tpus=tpus)


def _first_stage(config: Config) -> set[str]:
    served = {name for name, settings in config.models.items() if settings.serve}
    return served | {camera.model for camera in config.cameras.values()}


def _recipes(config: Config) -> dict[str, Recipe]:
    """For each model in use, all that goes into it. One that nothing uses gets no worker."""
    in_use = _first_stage(config).union(*(camera.model_names for camera in config.cameras.values()))
    return {
        name: _recipe(name, config)
        for name, settings in config.models.items()
        if name in in_use or (config.web and is_outliner(settings))
    }


def _recipe(name: str, config: Config) -> Recipe:
    settings = config.models[name]
    files = filter(None, (settings.path, settings.edgetpu_path, settings.labels_file))
    hardware = (config.edgetpu, config.gpu, config.capi, config.plugins)
    broker = (config.mqtt, config.device) if "remote" in settings.backends else None
    return settings, hardware, broker, name in _first_stage(config), *map(file_fingerprint, files)
