"""Where files go when the config doesn't say. Under systemd, the unit's own folders win."""

import os
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    return _from_systemd("STATE_DIRECTORY") or platformdirs.user_state_path("edgesight")


def cache_folder() -> Path:
    """For what can be made again: downloads, rewritten models and backend verdicts."""
    return _from_systemd("CACHE_DIRECTORY") or platformdirs.user_cache_path("edgesight")


def _from_systemd(variable: str) -> Path | None:
    first = os.environ.get(variable, "").split(":")[0]
    return Path(first) if first else None
