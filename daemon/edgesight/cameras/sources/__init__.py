"""Tells the kinds of source apart, and opens each. A kind's libraries are imported only when it is used."""

import re
from enum import Enum, auto
from pathlib import Path

from edgesight.cameras.doze import Dozer
from edgesight.cameras.frame import Captures, Pause, SlotOf
from edgesight.cameras.network import parse_address
from edgesight.cameras.sources import files
from edgesight.config.schema import USUAL_FPS, CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.values.geometry import Size


class Kind(Enum):
    """The kinds of source."""

    PICTURES = auto()  # one, or a folder
    VIDEO = auto()
    V4L2 = auto()
    PICAMERA = auto()
    HTTP = auto()
    STREAM = auto()  # RTSP, and whatever else FFmpeg receives

    @property
    def is_live(self) -> bool:
        return self not in (Kind.PICTURES, Kind.VIDEO)


def kind_of(source: str) -> Kind:
    """By the source's scheme or path."""
    if source.startswith("libcamera:"):
        return Kind.PICAMERA
    if re.match(r"(?i)https?://", source):
        return Kind.HTTP
    if re.match(r"\w+://", source):
        return Kind.STREAM
    if source.startswith("/dev/") and not source.startswith("/dev/shm/"):
        return Kind.V4L2
    return Kind.PICTURES if files.is_picture(Path(source)) or Path(source).is_dir() else Kind.VIDEO


def picture_interval(config: CameraConfig) -> float:
    """Pictures have no rate of their own, so they come at `fps`, or at its default if that is 0."""
    return 1 / (config.fps or USUAL_FPS)


def wanted_size(config: CameraConfig) -> Size | None:
    """What to ask a local camera for. It gives the nearest that it has."""
    if config.width:
        return config.width, config.height or config.width * 3 // 8 * 2
    return (config.height * 2 // 3 * 2, config.height) if config.height else None


def check_source(config: CameraConfig) -> None:
    """Raise InputError if the source can't work as written. Devices and the network are not touched."""
    kind = kind_of(config.source)
    if kind is Kind.PICAMERA:
        from edgesight.cameras.sources.picamera import camera_number

        camera_number(config.source)
    elif kind in (Kind.HTTP, Kind.STREAM):
        parse_address(config)
    elif not kind.is_live:
        path = Path(config.source)
        if path.is_dir():
            files.list_pictures(path)
        else:
            next(files.read_frames(path))


def open_source(
    config: CameraConfig,
    slot_of: SlotOf | None,
    pause: Pause,
    refusals: int = 0,
    dozer: Dozer | None = None,
    state_dir: Path | None = None,
) -> Captures:
    """One connection's captures, or one pass through a file. `refusals` counts the failed logins so far."""
    match kind_of(config.source):
        case Kind.PICAMERA:
            from edgesight.cameras.sources.picamera import picamera_captures

            return picamera_captures(config, wanted_size(config))
        case Kind.V4L2:
            from edgesight.cameras.sources.v4l2 import v4l2_captures

            return v4l2_captures(config, wanted_size(config))
        case Kind.HTTP:
            from edgesight.cameras.sources.http import http_captures

            return http_captures(
                parse_address(config).after_refusals(refusals), config, slot_of, pause, dozer
            )
        case Kind.STREAM:
            from edgesight.cameras.sources.video import stream_captures

            address = parse_address(config).after_refusals(refusals)
            return stream_captures(address, config, slot_of, dozer, state_dir=state_dir)
        case kind:
            return _file_captures(config, kind, slot_of, dozer)


def _file_captures(config: CameraConfig, kind: Kind, slot_of: SlotOf | None, dozer: Dozer | None) -> Captures:
    path = Path(config.source)
    if not path.exists():
        raise Unavailable(f"{path}: no such file or folder")  # its disk may not be mounted yet
    if kind is Kind.PICTURES:
        yield from files.picture_captures(path, picture_interval(config))
        return
    from edgesight.cameras.sources.video import video_captures

    try:
        yield from video_captures(path, slot_of, config.hardware_decoder, dozer)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
