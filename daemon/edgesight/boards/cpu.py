"""The CPU's cores and temperature."""

import os
import platform
from pathlib import Path

SYSFS = Path("/sys")
MOST_THREADS = 4  # small models gain little from more
_CPU_SENSORS = ("cpu", "soc", "x86_pkg_temp", "coretemp", "k10temp")


def default_threads() -> int:
    """For a camera's model. More threads cost CPU time, and an x86 core keeps up on its own."""
    return 1 if platform.machine() == "x86_64" else spare_cores()


def spare_cores() -> int:
    """Half of them, so that the rest can decode video."""
    return max(1, min(len(os.sched_getaffinity(0)) // 2, MOST_THREADS))


def cpu_temperature(sysfs: Path = SYSFS) -> float | None:
    """The hottest CPU sensor in °C, or None if the board has none."""
    sensors = [(zone / "type", zone / "temp") for zone in sysfs.glob("class/thermal/thermal_zone*")]
    sensors += [(chip / "name", chip / "temp1_input") for chip in sysfs.glob("class/hwmon/hwmon*")]
    readings = (_read_if_cpu(name, millidegrees) for name, millidegrees in sensors)
    return max((degrees for degrees in readings if degrees is not None), default=None)


def _read_if_cpu(name: Path, millidegrees: Path) -> float | None:
    try:
        if any(word in name.read_text().lower() for word in _CPU_SENSORS):
            return round(int(millidegrees.read_text()) / 1000, 1)
    except (OSError, ValueError):
        pass  # a sensor that is powered down refuses to be read
    return None
