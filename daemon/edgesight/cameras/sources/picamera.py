"""Raspberry Pi cameras, through Picamera2."""

import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from edgesight.cameras.frame import BgrPicture, Capture, Captures, Picture, check_frame_size
from edgesight.cameras.sources.opening import Opening
from edgesight.config.schema import FAST_FPS, CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.values.geometry import Size

SensorMode = Mapping[str, Any]  # an entry of Picamera2.sensor_modes

_DEFAULT_SIZE = (1280, 720)
_DEFAULT_FPS = 30
_FULL_VIEW = 0.98  # of the widest mode's area: binning can leave out a few columns
_FRAMES_IN_TIMEOUT = 20  # libcamera holds back its first frames while the exposure settles


def import_picamera2() -> Any:
    """The Picamera2 class."""
    # Silence both libraries, which would print at every attempt. What they raise is reported once.
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    logging.getLogger("picamera2").setLevel(logging.CRITICAL)
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # ValueError: built for another numpy
        raise Unavailable(
            f"Picamera2 can't be imported ({error}); run `sudo apt install python3-picamera2` if edgesight "
            "came as a package, or else `sudo scripts/install --picamera2`"
        ) from None
    return Picamera2


def camera_number(config: CameraConfig) -> int:
    """The N of "libcamera:N". Raises InputError."""
    if not (match := re.fullmatch(r"libcamera:([0-9]{1,3})", config.source)):
        raise InputError(f"{config.source}: a Pi camera is written with its number, as libcamera:0")
    return int(match[1])


def captures(opening: Opening) -> Captures:
    """Yield a Pi camera's frames."""
    config = opening.config
    number, size = camera_number(config), opening.size or _DEFAULT_SIZE
    check_frame_size(*size)
    try:
        with _opened(number) as camera:
            _configure(camera, size, config)
            camera.start()
            while True:
                request = camera.wait(camera.capture_request(wait=False), timeout=config.timeout)
                try:
                    yield Capture(None, partial(_load, request))
                finally:
                    request.release()
    except TimeoutError:
        raise Unavailable(
            f"{config.source} sent no video for {config.timeout:g} s; check its cable"
        ) from None
    except RuntimeError as error:
        raise Unavailable(f"{config.source}: {error.__cause__ or error}") from None


@contextmanager
def _opened(number: int) -> Iterator[Any]:
    picamera2 = import_picamera2()
    if number >= len(picamera2.global_camera_info()):
        raise RuntimeError("no such camera; see `rpicam-hello --list-cameras`")
    # Its constructor opens a pipe and may take the camera before it raises, so we need the object even then.
    camera = picamera2.__new__(picamera2)
    try:
        camera.__init__(number)
    except Exception:
        _close_half_made(camera)
        raise
    try:
        yield camera
    finally:
        camera.cancel_all_and_flush()  # stopping would queue for ever behind a capture that timed out
        camera.close()


def _close_half_made(camera: Any) -> None:
    """Free what a failed constructor leaks at each retry. Picamera2 has no public way to do that."""
    with suppress(AttributeError, KeyError):  # it releases the camera, then trips on what was never made
        camera.close()
    camera.is_open = False  # keeps its finaliser from trying again
    if (reader := getattr(camera, "notifymeread", None)) and not reader.closed:
        reader.close()
        os.close(camera.notifyme_w)


def _configure(camera: Any, size: Size, config: CameraConfig) -> None:
    mode = _full_view_mode(camera.sensor_modes, size)
    sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]} if mode else {}
    main = {"size": size, "format": "RGB888"}
    camera.configure(camera.create_video_configuration(main=main, sensor=sensor))
    offered = camera.camera_controls  # the limits are now those of this mode
    if "FrameDurationLimits" in offered:
        shortest, longest, _ = offered["FrameDurationLimits"]
        duration = min(max(_frame_microseconds(config), shortest), longest)
        camera.set_controls({"FrameDurationLimits": (duration, duration)})
    if "AfMode" in offered:
        from libcamera import controls

        camera.set_controls({"AfMode": controls.AfModeEnum.Continuous})


def _full_view_mode(modes: Sequence[SensorMode], size: Size) -> SensorMode | None:
    """The smallest mode that sees the whole sensor and fills `size`. Picamera2 often picks a crop."""
    views = [(math.prod(mode["crop_limits"][2:]), mode) for mode in modes if "crop_limits" in mode]
    if not views:  # a webcam
        return None
    widest = max(area for area, _ in views)
    whole = [mode for area, mode in views if area >= _FULL_VIEW * widest]

    def cost(mode: SensorMode) -> tuple[float, int, int]:
        width, height = mode["size"]
        return max(size[0] / width, size[1] / height, 1), width * height, -mode["bit_depth"]

    return min(whole, key=cost)


def _frame_microseconds(config: CameraConfig) -> int:
    """The interval of `fps`, or a whole fraction of it where frames that slow would pass `timeout`."""
    interval = 1 / (FAST_FPS if config.fps is None else config.fps or _DEFAULT_FPS)
    return round(1e6 * interval / math.ceil(interval * _FRAMES_IN_TIMEOUT / config.timeout))


def _load(request: Any) -> Picture:
    return BgrPicture(request.make_array("main"))  # a copy; Picamera2's RGB888 is B, G, R in memory
