"""Where each message goes."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from edgesight import limits
from edgesight.config.schema import Config
from edgesight.reports import Place


class Message(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 0
    retain: bool = False


def safe_level(name: str) -> str:
    """One topic level, with nothing in it that a broker would read as syntax or refuse."""
    printable = "".join(letter if letter.isprintable() else "_" for letter in name[: limits.NAME_LENGTH])
    return re.sub(r"[\s/+#]", "_", printable) or "_"


def assign_levels(names: Iterable[str], earlier: Mapping[str, str] | None = None) -> dict[str, str]:
    """A level for each name, all different. An earlier choice stands, then a name that is safe as it is."""
    names = list(names)
    levels = {name: level for name, level in (earlier or {}).items() if name in names}
    for name in sorted(names, key=lambda name: safe_level(name) != name):
        if name not in levels:
            levels[name] = _unused(safe_level(name), levels.values())
    return levels


def _unused(level: str, taken: Collection[str]) -> str:
    numbered = (f"{level}_{number}" for number in count(2))
    return next(other for other in numbered if other not in taken) if level in taken else level


@dataclass(frozen=True)
class DeviceTopics:
    base: str

    @classmethod
    def of(cls, config: Config) -> "DeviceTopics":
        return cls(f"{config.mqtt.prefix}/{safe_level(config.device.name)}")

    @property
    def status(self) -> str:
        return f"{self.base}/status"

    @property
    def stats(self) -> str:
        return f"{self.base}/stats"

    @property
    def instance(self) -> str:
        return f"{self.base}/instance"


@dataclass(frozen=True, kw_only=True)
class CameraTopics:
    """The topics that one camera has, given its config, its model's task and the labels seen so far."""

    base: str
    counts: dict[Place, str]
    lines: dict[str, str]  # by the line's name
    snapshots: dict[str, str]  # by label
    is_classifier: bool
    has_events: bool

    @property
    def status(self) -> str:
        return f"{self.base}/status"

    @property
    def result(self) -> str:
        return f"{self.base}/result"

    @property
    def event(self) -> str:
        return f"{self.base}/event"

    @property
    def steady_class(self) -> str:
        return f"{self.base}/class"

    @property
    def enabled(self) -> str:
        return f"{self.base}/enabled"

    @property
    def set_enabled(self) -> str:
        return f"{self.enabled}/set"
