"""The rules for [alerts], modes and times of day, and the defaults that depend on an alert's keys."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from edgesight.config.schema import ALL_LABELS, AlertConfig, AlertEvent, CameraConfig, Config
from edgesight.errors import BadKey, suggest
from edgesight.values.results import Direction

TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[0-5]\d")
SUN_TIMES = ("sunrise", "sunset")
# For each key that names a place: the camera's table of those, and the events that happen there.
PLACES: dict[str, tuple[str, tuple[AlertEvent, ...]]] = {
    "zone": ("zones", ("enter", "dwell")),
    "line": ("lines", ("cross",)),
    "state": ("states", ("state",)),
    "refine": ("refine", ("refine",)),
}


def plain_words(words: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return modes or times in lower case, with no spaces around them."""
    return words and tuple(word.strip().lower() for word in words)


def completed(alert: AlertConfig, config: Config) -> AlertConfig:
    """Fill in an alert's camera and event. With no zone, `enter` means anywhere, which is `start`."""
    camera = alert.camera or (next(iter(config.cameras)) if len(config.cameras) == 1 else "")
    on = alert.on or next((events[0] for key, (_, events) in PLACES.items() if getattr(alert, key)), "enter")
    if on == "enter" and not alert.zone:
        on = "start"
    labels = None if ALL_LABELS in (plain_words(alert.labels) or ()) else alert.labels
    labels = labels and tuple(label.strip() for label in labels)
    return replace(
        alert,
        camera=camera,
        on=on,
        labels=labels,
        modes=plain_words(alert.modes),
        between=plain_words(alert.between),
    )


def check_alert(key: str, alert: AlertConfig, config: Config) -> Iterator[BadKey]:
    """Yield every rule that an alert breaks, and so every reason why it could never be raised."""
    if alert.between is not None:
        are_times = all(each in SUN_TIMES or TIME_OF_DAY.fullmatch(each) for each in alert.between)
        if len(alert.between) != 2 or not are_times:
            yield BadKey(f"{key}.between", 'expected two times, such as ["sunset", "06:30"]')
        elif config.device.location is None and set(alert.between) & set(SUN_TIMES):
            yield BadKey(f"{key}.between", "the sun's times need `location` under [device]")
    if alert.labels == ():
        yield BadKey(f"{key}.labels", "name at least one, or leave the key out")
    if (camera := config.cameras.get(alert.camera)) is None:
        cause = f'no camera "{alert.camera}"' if alert.camera else "this key is required"
        yield BadKey(f"{key}.camera", cause + suggest(alert.camera, config.cameras))
        return
    if alert.modes and camera.modes and not set(alert.modes) & set(camera.modes):
        yield BadKey(f"{key}.modes", f"{alert.camera} is off in each of these")
    yield from _check_place(key, alert, camera)


def _check_place(key: str, alert: AlertConfig, camera: CameraConfig) -> Iterator[BadKey]:
    for kind, (table, events) in PLACES.items():
        name, known = getattr(alert, kind), getattr(camera, table)
        if name is not None and alert.on not in events:
            yield BadKey(f"{key}.{kind}", f"goes with `on` = {' or '.join(events)}, and no other place")
        elif name is not None and name not in known:
            yield BadKey(f"{key}.{kind}", f'{alert.camera} has no {kind} "{name}"{suggest(name, known)}')
        elif alert.on in events and not known:
            yield BadKey(f"{key}.on", f"{alert.camera} has no {table}")
    if alert.on == "dwell" and not any(z.dwell for k, z in camera.zones.items() if alert.zone in (None, k)):
        yield BadKey(f"{key}.on", "the zone needs a `dwell` time")
    lines = [line for name, line in camera.lines.items() if alert.line in (None, name)]
    ways = {
        *get_args(Direction),
        *(line.name_of(way) or way for line in lines for way in get_args(Direction)),
    }
    if alert.direction is not None and alert.on != "cross":
        yield BadKey(f"{key}.direction", "goes with a line")
    elif alert.direction not in (None, *ways):
        yield BadKey(f"{key}.direction", f"no such direction{suggest(str(alert.direction), ways)}")
