"""The config that `init` writes: it runs as it is, and shows the keys that most people change next."""

import json
from collections.abc import Iterator, Sequence

from edgesight import limits
from edgesight.boards.coral import Coral, find_corals
from edgesight.boards.coral_faults import setup_fault
from edgesight.boards.gpu import gpu_nodes
from edgesight.cameras.discovery import FoundCamera
from edgesight.config.identity import default_device_name
from edgesight.config.schema import Config
from edgesight.inference.plugins import find_plugins
from edgesight.models.catalogue import CATALOGUE, CORAL_DETECTOR, DEFAULT_DETECTOR

_NO_CAMERA = FoundCamera("/dev/video0", "No camera was found. Plug one in, or change `source`.")

_TEMPLATE = """\
# edgesight's settings. docs/configuration.md lists every key.
# To use a line that begins with # and no space, remove the #. Then try `edgesight check -c` on this file.

[device]
# Topics begin with edgesight/<name>/.
#name = {device}

[mqtt]
host = "localhost"
port = 1883
#username = "edgesight"
# A file beside this one, or a systemd credential, that holds only the password.
#password_file = "mqtt-password"

[models.detector]
# {description}.
# `edgesight models list` shows the others. For a file of your own, give `path` in place of `name`.
name = "{model}"
threshold = 0.5
{accelerators}
backends = ["auto"]

{cameras}
# A network camera. A password goes in `password` or `password_file`, as it is.
#[cameras.yard]
#source = "rtsp://camera.example:554/stream"
#username = "admin"

# A page with the live picture, for drawing zones. Any address but loopback needs a password.
#[web]
#listen = "127.0.0.1:8080"
"""

_CAMERA_EXTRAS = """\
# The most frames a second to analyse.
fps = 5
# Without this, everything that the model knows is reported.
#labels = ["person", "car"]

# Coordinates are fractions of the frame, from its top left corner.
#[cameras.{key}.zones.doorstep]
#polygon = [[0.1, 0.5], [0.6, 0.5], [0.6, 1.0], [0.1, 1.0]]
#[cameras.{key}.lines.gate]
#start = [0.5, 1.0]
#end = [0.5, 0.0]
"""


def first_config(cameras: Sequence[FoundCamera]) -> str:
    corals = find_corals()
    model = CORAL_DETECTOR if corals else DEFAULT_DETECTOR
    return _TEMPLATE.format(
        device=_quoted(default_device_name()),
        model=model,
        description=CATALOGUE[model].description,
        accelerators="\n".join(map(_comment, _describe_accelerators(corals))),
        cameras="\n".join(_camera_tables(cameras)),
    )


def _describe_accelerators(corals: Sequence[Coral]) -> Iterator[str]:
    found = [f"a Coral, {coral}" for coral in corals]
    found += [f"a GPU, {node}" for node in gpu_nodes()[:1]]
    found += [f"the {name} plugin, {plugin.library}" for name, plugin in find_plugins(Config()).items()]
    yield from (f"Found {accelerator}." for accelerator in found)
    yield from (f"To fix: {fault}." for coral in corals if (fault := setup_fault(coral)))
    if not found:
        yield f'No accelerator was found. If you add a Coral, change `name` to "{CORAL_DETECTOR}".'
    yield '"auto" measures each backend and keeps the best. `edgesight doctor` says which ones work.'


def _camera_tables(found: Sequence[FoundCamera]) -> Iterator[str]:
    """A node that can't be opened may be no camera at all, so it is chosen only for want of another."""
    working = [camera for camera in found if camera.problem is None]
    chosen = working[: limits.CAMERAS] or found[:1] or [_NO_CAMERA]
    cameras = [*chosen, *(camera for camera in found if camera not in chosen)]
    for number, camera in enumerate(cameras, 1):
        key, off = f"camera{number}", "" if camera in chosen else "#"
        about = f"{camera.name}: {camera.problem}" if camera.problem else camera.name
        table = f"{_comment(about)}\n{off}[cameras.{key}]\n{off}source = {_quoted(camera.source)}\n"
        yield table + (_CAMERA_EXTRAS.format(key=key) if number == 1 else "")


def _comment(text: str) -> str:
    """A device chooses its own name, and TOML allows no control character in a comment."""
    return "# " + "".join(letter if letter.isprintable() else " " for letter in text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # TOML has the same escapes
