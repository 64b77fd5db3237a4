"""What trials found, kept on disk by model, runtime and hardware so that a restart is quick."""

import functools
import hashlib
import json
import logging
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from edgesight import __version__
from edgesight.atomic import write_atomically
from edgesight.folders import cache_folder
from edgesight.inference.candidate import Candidate, Need
from edgesight.inference.offers import runtime_fingerprint
from edgesight.inference.trial import Trial

log = logging.getLogger(__name__)

FORMAT = 1
LEAST_GAIN = 1.1  # a rewrite or an accelerator must beat the plain CPU by more than timing noise
CPU_FACTS = re.compile(
    r"^(?:model name|flags|features|cpu part|isa|uarch)\s*:.*", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    failure: str | None = None  # it didn't run at all
    seconds: float = 0.0  # 0: it was listed, and so put to work untimed
    cpu_seconds: float = 0.0
    timed_twice: bool = False
    ops_claimed: int = 0
    emulated: bool = False
    difference: str | None = None  # how its answers differ from the CPU's
    spot_checked: bool = False  # it agreed with the CPU on a real frame, if only an empty one
    agreed_frames: int = 0  # real frames that held something
    disagreed_frames: int = 0

    @classmethod
    def from_trial(cls, trial: Trial, differences: list[str]) -> Self:
        """One odd picture in three is rounding; more is a fault."""
        return cls(
            seconds=min(trial.times),
            cpu_seconds=min(trial.cpu_times),
            ops_claimed=trial.placement.ops_claimed,
            emulated=trial.placement.emulated,
            difference=differences[0] if 2 * len(differences) > len(trial.findings) else None,
        )

    def cost(self, candidate: Candidate) -> float:
        """CPU time counts double: an accelerator that frees a core may take three times as long."""
        return (self.seconds + 2 * self.cpu_seconds) * (1 if candidate.is_plain else LEAST_GAIN)

    def objection(self, candidate: Candidate, *, listed: bool = False) -> str | None:
        if candidate.is_accelerator and not self.ops_claimed:
            return "it claims none of the model's ops"
        if self.emulated and not listed:
            return "it is a software GPU"
        return self.difference and f"its answers disagree with the CPU's: {self.difference}"


class Verdicts:
    def __init__(self, need: Need) -> None:
        self._need = need
        self._folder = cache_folder() / "verdicts"
        self._known: dict[Path, Verdict | None] = {}

    def get(self, candidate: Candidate) -> Verdict | None:
        path = self._path(candidate)
        if path not in self._known:
            try:
                self._known[path] = Verdict(**json.loads(path.read_bytes()))
            except (OSError, ValueError, TypeError):
                self._known[path] = None
        return self._known[path]

    def put(self, candidate: Candidate, verdict: Verdict) -> None:
        if verdict == self.get(candidate):
            return
        path = self._path(candidate)
        self._known[path] = verdict
        if not (verdict.failure or verdict.seconds or verdict.ops_claimed):
            return  # a listed backend that claims nothing gets a new chance at each start
        try:
            with write_atomically(path) as file:
                file.write(json.dumps(asdict(verdict)).encode())
        except OSError as error:
            log.info("can't keep a verdict in %s: %s", self._folder, error.strerror)

    def _path(self, candidate: Candidate) -> Path:
        model, reference = candidate.model, self._need.twins.either
        facts = (
            (__version__, runtime_fingerprint(), _cpu_fingerprint()),
            (model.digest, model.decoder, model.pixels, reference.digest),
            (candidate.label, candidate.python, candidate.fingerprint),
            [
                (launch.module, launch.threads, launch.library, launch.options)
                for launch in candidate.launches
            ],
        )
        return self._folder / f"{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}.v{FORMAT}.json"


@functools.cache
def _cpu_fingerprint() -> str:
    try:
        facts = sorted(set(CPU_FACTS.findall(Path("/proc/cpuinfo").read_text())))
    except OSError:
        facts = []
    return f"{platform.machine()} {os.cpu_count()} {facts}"
