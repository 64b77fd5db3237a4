"""The cameras that are plugged in, and whether the configured ones give a frame."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from edgesight.config.loading import load_config
from edgesight.config.schema import Config
from edgesight.diagnosis.checks import Check
from edgesight.diagnosis.trial import DEADLINE
from edgesight.errors import EdgesightError, Unavailable
from edgesight.inference.isolation import call_isolated

_AT_ONCE = 4
_FIX = "check its `source` and login; if the service has the camera open, stop that first"


def check_local_cameras() -> Iterator[Check]:
    try:
        found = call_isolated(f"{__name__}:list_local", deadline=DEADLINE)
    except Unavailable as error:
        yield Check("local", "failed", f"can't look for cameras: {error}")
        return
    if not found:
        yield Check("local", "no_device", "no camera is plugged in")
    for camera in found:
        yield Check(
            camera["source"], "failed" if camera["problem"] else "ok", camera["name"], camera["problem"]
        )


def check_configured_cameras(config: Config, config_file: Path) -> Iterator[Check]:
    def check(name: str) -> Check:
        deadline = DEADLINE + config.cameras[name].timeout
        try:
            return Check(name, "ok", call_isolated(f"{__name__}:grab", config_file, name, deadline=deadline))
        except EdgesightError as error:
            return Check(name, "failed", str(error), _FIX)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        yield from pool.map(check, config.cameras)


def list_local() -> list[dict[str, str | None]]:
    from edgesight.cameras.discovery import find_cameras

    return [asdict(camera) for camera in find_cameras()]


def grab(config_file: str, name: str) -> str:
    """Waits for one frame, and describes it."""
    from edgesight.cameras.feed import Ended, Feed, Offline
    from edgesight.cameras.frame import Frame

    feed = Feed(name, load_config(Path(config_file)).cameras[name])
    started = time.monotonic()
    feed.start()
    while True:
        match feed.take(None):
            case Frame(picture=picture):
                seconds = time.monotonic() - started
                return f"gave a {picture.width}x{picture.height} frame after {seconds:.1f} s"
            case Offline(reason=reason):
                raise Unavailable(reason)
            case Ended(error=error):
                raise error or Unavailable("it holds no frame")
