"""Memory and temperatures, as the kernel reports them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from edgesight.boards.coral import tpu_temperatures

CPU_TEMPERATURE = Path("/sys/class/thermal/thermal_zone0/temp")


def memory_mb(pids: Iterable[int]) -> float:
    """Proportional set size, so that the libraries which the processes share are counted once."""
    kibibytes = 0
    for pid in pids:
        with suppress(OSError):  # a worker can die at any moment
            if pss := re.search(r"(?m)^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text()):
                kibibytes += int(pss[1])
    return round(kibibytes / 1024, 1)


def temperatures() -> dict[str, float]:
    found = tpu_temperatures()
    with suppress(OSError, ValueError):
        found["cpu"] = int(CPU_TEMPERATURE.read_text()) / 1000
    return found
