"""What the page is told of the daemon. It is picked key by key, so that no source or login can slip in."""

import re
from typing import Any, Protocol

from edgesight.config.schema import CameraConfig, Config
from edgesight.inference.outliner import Outliner
from edgesight.redaction import redact
from edgesight.results import to_plain
from edgesight.stats import Stats

_URL = re.compile(r"\b[a-z][a-z0-9+]*://\S*[^\s.,:;'\")]", re.IGNORECASE)


class Observed(Protocol):
    """The daemon, as far as the page sees it."""

    @property
    def config(self) -> Config: ...

    def stats(self) -> Stats: ...

    def is_stalled(self) -> bool: ...

    def outliner(self) -> Outliner | None: ...


def describe(daemon: Observed) -> dict[str, Any]:
    stats, outliner = to_plain(daemon.stats()), daemon.outliner()
    for part in (*stats["cameras"].values(), *stats["models"].values(), stats["mqtt"], stats["outbox"]):
        for key in part.keys() & {"problem", "reason"}:
            part[key] = _URL.sub("(address withheld)", redact(part[key]))  # its path can be a key, too
    return {
        "stats": stats,
        "cameras": [_markings(name, camera) for name, camera in daemon.config.cameras.items()],
        "outliner": outliner and outliner.name,
    }


def _markings(name: str, camera: CameraConfig) -> dict[str, Any]:
    return {
        "name": name,
        "model": camera.model,
        "zones": [{"name": key, **to_plain(zone)} for key, zone in camera.zones.items()],
        "lines": [{"name": key, **to_plain(line)} for key, line in camera.lines.items()],
        "masks": camera.motion_masks,
    }
