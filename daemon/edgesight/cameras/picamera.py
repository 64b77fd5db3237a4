"""Raspberry Pi cameras, through Picamera2."""

import os
import re
from contextlib import closing
from functools import partial
from typing import Any

from edgesight.cameras.capture import Capture, Captures, check_frame_size
from edgesight.cameras.frame import BgrPicture, Picture
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.geometry import Size

_DEFAULT_SIZE = (1280, 720)


def import_picamera2() -> Any:
    """The Picamera2 class."""
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")  # or it prints a page at every attempt
    try:
        from picamera2 import Picamera2
    except (ImportError, ValueError) as error:  # ValueError: built for another numpy
        raise Unavailable(
            f"Picamera2 can't be imported ({error}); run `sudo apt install python3-picamera2`, "
            "and use a virtual environment made with --system-site-packages"
        ) from None
    return Picamera2


def camera_number(source: str) -> int:
    if not (match := re.fullmatch(r"libcamera:([0-9]{1,3})", source)):
        raise InputError(f"{source}: a Pi camera is written with its number, as libcamera:0")
    return int(match[1])


def picamera_captures(config: CameraConfig, size: Size | None) -> Captures:
    number, size = camera_number(config.source), size or _DEFAULT_SIZE
    check_frame_size(*size)
    picamera2 = import_picamera2()
    try:
        with closing(picamera2(number)) as camera:
            camera.configure(camera.create_video_configuration(main={"size": size, "format": "RGB888"}))
            camera.start()
            while True:
                request = camera.wait(camera.capture_request(wait=False), timeout=config.timeout)
                try:
                    yield Capture(None, partial(_load, request))
                finally:
                    request.release()
    except IndexError:
        raise Unavailable(f"{config.source}: no such camera; see `rpicam-hello --list-cameras`") from None
    except TimeoutError:
        raise Unavailable(
            f"{config.source} sent no video for {config.timeout:g} s; check its cable"
        ) from None
    except RuntimeError as error:
        raise Unavailable(f"{config.source}: {error}") from None


def _load(request: Any) -> Picture:
    return BgrPicture(request.make_array("main"))  # a copy; Picamera2's RGB888 is B, G, R in memory
