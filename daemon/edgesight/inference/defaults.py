"""What suits this board: the detector for a config or command that names none, and whether to doze."""

import importlib.util
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgesight.boards.coral import find_corals
from edgesight.boards.system import find_library, find_plugins
from edgesight.config.schema import Config, ModelConfig
from edgesight.models.catalogue import BETTER_DETECTOR, CATALOGUE, CORAL_DETECTOR, SMALL_DETECTOR
from edgesight.plumbing import downloads
from edgesight.worker.runtimes.edgetpu import LIBRARY

CPU_INFO = Path("/proc/cpuinfo")
FAST_FEATURES = {"avx2", "asimddp"}  # x86 since 2013, and ARM since the Cortex-A75
LITTLE_CORES = {"0xd05", "0xd46", "0xd80"}  # Cortex-A55, A510 and A520, which have asimddp too

# These describe one file, and in a table with no `name` that has always been SSD's.
FILE_KEYS = ("labels_file", "decoder", "resize", "mean", "std", "channels")
ANY_BACKEND = ModelConfig()


class DetectorChoice(NamedTuple):
    """The catalogue's detector to use, and why. It is `best` unless only another one is here."""

    name: str
    best: str
    why_best: str

    def __str__(self) -> str:
        if self.name == self.best:
            return f"{self.name}, as {self.why_best}"
        return (
            f"{self.name}, which needs no download. {self.best} would be better, as {self.why_best}; "
            "name it to have it downloaded"
        )


def default_detector(config: Config, settings: ModelConfig = ANY_BACKEND) -> DetectorChoice:
    """The best detector that this board can afford, for a [models] table that names none.

    One that is here comes before one that must be downloaded, so a board with no internet keeps what it has.
    Nothing is timed and no network is touched, so each start and each command makes the same choice.
    """
    ranking, why = _rank_detectors(config, settings)
    name = next((name for name in ranking if _is_here(CATALOGUE[name].cpu)), ranking[0])
    return DetectorChoice(name, ranking[0], why)


def _rank_detectors(config: Config, settings: ModelConfig) -> tuple[list[str], str]:
    """The detectors that can do the job, best first, and why that one is best."""
    if settings.serve or "remote" in settings.backends:
        return [SMALL_DETECTOR], "both ends of `remote` need the same model, whatever their boards"
    if key := next((key for key in FILE_KEYS if getattr(settings, key)), None):
        return [SMALL_DETECTOR], f"`{key}` fits only one model"
    obstacle = _why_no_float_model(config, settings)
    on_cpu = [SMALL_DETECTOR] if obstacle else [BETTER_DETECTOR, SMALL_DETECTOR]
    if _allows(settings, "edgetpu") and (sign := _sign_of_a_coral(config)):
        return [CORAL_DETECTOR, *on_cpu], sign
    return [*on_cpu, CORAL_DETECTOR], obstacle or "this board has LiteRT's XNNPACK"


def _why_no_float_model(config: Config, settings: ModelConfig) -> str | None:
    if plugin := next((name for name in find_plugins(config) if _allows(settings, name)), None):
        return f"the {plugin} plugin is here, and most NPUs run only quantised models"
    if not importlib.util.find_spec("ai_edge_litert"):
        return "this board has no ai-edge-litert"
    return None if _allows(settings, "xnnpack") else "`backends` leaves out xnnpack"


def _sign_of_a_coral(config: Config) -> str | None:
    """Why a Coral is expected. Even unplugged, or late at boot, it leaves its library and model behind."""
    if find_corals():
        return "a Coral is connected"
    if (config.edgetpu.library or find_library(LIBRARY)) and _is_here(CATALOGUE[CORAL_DETECTOR].edgetpu):
        return "this board is set up for a Coral"
    return None


def _allows(settings: ModelConfig, backend: str) -> bool:
    return bool({"auto", backend} & set(settings.backends))


def _is_here(download: downloads.Download | None) -> bool:
    with suppress(OSError):  # the folder may be another user's
        return bool(download and downloads.find(download))
    return False


def is_small_board() -> bool:
    """Whether its CPU is slower than a Raspberry Pi 5's, or unknown."""
    with suppress(OSError):
        return not is_fast_cpu(CPU_INFO.read_text())
    return True


def is_fast_cpu(cpu_info: str) -> bool:
    """Whether /proc/cpuinfo shows a CPU as fast as a Raspberry Pi 5's."""
    features = " ".join(re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", cpu_info)).split()
    parts = set(re.findall(r"(?m)^CPU part\s*: *(\S+)", cpu_info))
    return bool(FAST_FEATURES.intersection(features)) and not (parts and parts <= LITTLE_CORES)
