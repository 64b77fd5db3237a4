"""Taught models that have the same base share its workers. Each applies its own head in the daemon."""

import logging
import threading
from dataclasses import replace

from edgesight.backends.record import ModelRequest
from edgesight.backends.tpus import TpuAllocator
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.predictor import Predictor
from edgesight.inference.probing import make_request
from edgesight.inference.supervisor import Supervisor
from edgesight.models.model import Model, ModelVariants
from edgesight.teaching.split import Head, split
from edgesight.values.geometry import Box
from edgesight.values.results import Finding
from edgesight.values.stats import ModelStats
from edgesight.values.tensors import Array

log = logging.getLogger(__name__)


class RunningBase:
    """A base's supervisor, which runs from when it is made until the last of its models leaves."""

    def __init__(self, request: ModelRequest) -> None:
        self.name = request.name
        self.supervisor = Supervisor(request.name, lambda: request)
        self.users: set[Predictor] = set()
        self._leaving = threading.Lock()  # models are closed side by side
        self.supervisor.start()

    def leave(self, user: Predictor) -> None:
        """Remove a model that has closed. The base stops with the last one."""
        with self._leaving:
            self.users.discard(user)
            if not self.users:
                self.supervisor.close()


class HeadPredictor(Predictor):
    """A taught model on a shared base. Its backend and health are the base's, and its counts its own."""

    def __init__(
        self, name: str, settings: ModelConfig, config: Config, model: Model, head: Head, base: RunningBase
    ) -> None:
        super().__init__(name, settings, config)
        self._model, self._head, self._base = model, head, base
        self._supervisor = base.supervisor
        base.users.add(self)

    @property
    def model(self) -> Model:
        """The model as its whole file describes it."""
        return self._model

    @property
    def can_predict(self) -> bool:
        return not self.is_closed and super().can_predict

    def start(self) -> None:
        """Only log, as the base is started already."""
        log.info("model %s uses the worker of model %s", self.name, self._base.name)

    def close(self) -> None:
        """Leave the base, whose workers stop with its last model."""
        self.is_closed = True
        self._base.leave(self)

    def stats(self) -> ModelStats:
        return replace(super().stats(), warnings=self._model.warnings or None)

    def _decode(
        self, model: Model, outputs: list[Array], window: Box, threshold: float
    ) -> tuple[Finding, ...]:
        if self.is_closed:
            raise Unavailable(f"model {self.name} is closed")
        return super()._decode(self._model, [self._head.scores(outputs[0])], window, threshold)


class SharedBases:
    """The bases that run. For one thread, which opens no model while another is being closed."""

    def __init__(self) -> None:
        self._running: dict[str, RunningBase] = {}

    def open(self, name: str, config: Config, tpus: TpuAllocator) -> Predictor | None:
        """A predictor on a shared base. None if the model must run whole, or if its file has a fault."""
        settings = config.models[name]
        if settings.serve or "remote" in settings.backends:  # devices exchange the whole file's tensors
            return None
        try:
            request = make_request(name, settings, config, tpus)
        except EdgesightError:
            return None
        whole = request.variants.primary
        if request.variants.in_format("edgetpu") or (parts := split(whole)) is None:
            return None
        request = replace(
            request,
            name=f"base-{parts.base.digest[:6]}",
            variants=ModelVariants((parts.base,)),
            refine_only=True,  # it gets boxes of all sizes
        )
        self._running = {key: base for key, base in self._running.items() if base.users}
        if (key := _sharing_key(request)) not in self._running:
            self._running[key] = RunningBase(request)
        return HeadPredictor(
            name, settings, config, replace(whole, file=None), parts.head, self._running[key]
        )


def _sharing_key(request: ModelRequest) -> str:
    """All that bears on how a base is run."""
    base, settings, config = request.variants.primary, request.settings, request.config
    choices = settings.backends, request.threads, settings.deadline, settings.optimize
    return repr((base.digest, base.pixels, choices, config.gpu, config.capi, config.plugins))
