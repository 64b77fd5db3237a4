"""What a first config chooses by the size of this board."""

import importlib.util
import re
from contextlib import suppress
from pathlib import Path

from edgesight import downloads
from edgesight.boards.system import find_plugins
from edgesight.config.schema import Config
from edgesight.models.catalogue import BETTER_DETECTOR, CATALOGUE, DEFAULT_DETECTOR

CPU_INFO = Path("/proc/cpuinfo")
FAST_FEATURES = {"avx2", "asimddp"}  # x86 since 2013, and ARM since the Cortex-A75
LITTLE_CORES = {"0xd05", "0xd46", "0xd80"}  # Cortex-A55, A510 and A520, which have asimddp too


def first_detector() -> str:
    """YOLOX-nano where it will keep up, and else SSD. It goes by what the board is, so it never varies."""
    # YOLOX-nano is a float model, which most NPUs leave to the CPU.
    if importlib.util.find_spec("ai_edge_litert") and not find_plugins(Config()) and not _is_kit_without_it():
        return DEFAULT_DETECTOR if is_small_board() else BETTER_DETECTOR
    return DEFAULT_DETECTOR


def is_small_board() -> bool:
    """Whether its CPU is slower than a Raspberry Pi 5's, or unknown."""
    with suppress(OSError):
        return not is_fast_cpu(CPU_INFO.read_text())
    return True


def is_fast_cpu(cpu_info: str) -> bool:
    """By the text of /proc/cpuinfo. A Raspberry Pi 5 is, and a Pi 4 is not."""
    features = " ".join(re.findall(r"(?m)^(?:flags|Features)\s*:(.*)", cpu_info)).split()
    parts = set(re.findall(r"(?m)^CPU part\s*: *(\S+)", cpu_info))
    return bool(FAST_FEATURES.intersection(features)) and not (parts and parts <= LITTLE_CORES)


def _is_kit_without_it() -> bool:
    """A mirror with SSD alone was made for a board that may have no internet."""
    mirror = downloads.mirror_folder()

    def is_mirrored(name: str) -> bool:
        download = CATALOGUE[name].cpu
        path = mirror and download and downloads.find(download)
        return bool(mirror and path and path.is_relative_to(mirror))

    return is_mirrored(DEFAULT_DETECTOR) and not is_mirrored(BETTER_DETECTOR)
