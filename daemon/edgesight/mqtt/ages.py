"""How long an event has waited, on a board whose wall clock can't be trusted."""

import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

LEAST_AGE_AFTER_REBOOT = 60.0


class Moment(NamedTuple):
    boot: str
    uptime: float
    wall: float


def now() -> Moment:
    return Moment(_boot_id(), time.clock_gettime(time.CLOCK_BOOTTIME), time.time())


def age(made: Moment, present: Moment) -> float:
    if made.boot == present.boot:
        return max(present.uptime - made.uptime, 0.0)
    # Only the wall clock spans a reboot, and it may not be set yet: rather too old than falsely fresh.
    return max(present.wall - made.wall, present.uptime, LEAST_AGE_AFTER_REBOOT)


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return f"unknown-{time.time_ns()}"  # each restart then counts as a reboot
