"""Finds the cameras that are plugged into this board."""

import errno
import fcntl
import os
import struct
from dataclasses import asdict, dataclass
from pathlib import Path

from edgesight.boards.builds import PI_CAMERA_RECEIVERS, has_pi_camera
from edgesight.cameras.sources.picamera import import_picamera2
from edgesight.errors import Unavailable

_VIDIOC_QUERYCAP = 0x80685600
_CAPABILITY = struct.Struct("84xII12x")  # of v4l2_capability: the device's abilities, this node's
_CAN_CAPTURE, _HAS_NODE_ABILITIES = 0x1, 0x8000_0000
_CONVERTS, _NEEDS_PIPELINE = 0x8000, 0x2000_0000  # V4L2_CAP_VIDEO_M2M and V4L2_CAP_IO_MC
_PI_NODES = (*PI_CAMERA_RECEIVERS, "bcm2835-isp", "bcm2835-codec", "pispbe", "rpivid", "rpi-hevc")

_FIXES: dict[int | None, str] = {
    errno.ENOENT: "no such device; is the camera plugged in?",
    errno.ENODEV: "the camera was unplugged, or this device does not capture video",
    errno.EACCES: "permission denied; add this user to the `video` group",
    errno.EBUSY: "another program is using the camera",
    errno.ENOSPC: "the USB bus is full; lower `width` and `height`, or use another port",
    errno.ENOTTY: "not a V4L2 camera",
}


@dataclass(frozen=True)
class FoundCamera:
    """A local camera, with the `source` that opens it."""

    source: str
    name: str
    problem: str | None = None  # why it can't be used yet, and the fix


def explain_device_error(number: int | None, text: str | None) -> str:
    """The usual cause and fix of a V4L2 errno, or else `text`."""
    return _FIXES.get(number, str(text))


def is_busy(reason: str) -> bool:
    """Whether a local camera is offline because another program has it open. libcamera tells only in text."""
    return reason.endswith((_FIXES[errno.EBUSY], os.strerror(errno.EBUSY)))


def find_cameras(root: Path = Path("/")) -> list[FoundCamera]:
    """List Pi cameras first, then V4L2 capture devices."""
    nodes = sorted((root / "sys/class/video4linux").glob("video*"), key=lambda n: (len(n.name), n.name))
    names = {root / "dev" / node.name: (node / "name").read_text(errors="replace").strip() for node in nodes}
    others = [device for device, name in names.items() if not name.startswith(_PI_NODES)]
    found = [camera for device in others if (camera := _examine(device, names[device]))]
    return (_pi_cameras() if has_pi_camera(root) else []) + found


def list_local() -> list[dict[str, str | None]]:
    """`find_cameras` as JSON values, for a child process: libcamera can crash."""
    return [asdict(camera) for camera in find_cameras()]


def _examine(device: Path, name: str) -> FoundCamera | None:
    """Describe a node, if it is a camera. Webcams have a second for metadata, and codecs have several."""
    try:
        abilities = _query_abilities(device)
    except OSError as error:
        return FoundCamera(_lasting_name(device), name, explain_device_error(error.errno, error.strerror))
    is_camera = abilities & _CAN_CAPTURE and not abilities & (_CONVERTS | _NEEDS_PIPELINE)
    return FoundCamera(_lasting_name(device), name) if is_camera else None


def _query_abilities(device: Path) -> int:
    descriptor = os.open(device, os.O_RDWR | os.O_NONBLOCK)
    try:
        answer = fcntl.ioctl(descriptor, _VIDIOC_QUERYCAP, bytes(_CAPABILITY.size))
    finally:
        os.close(descriptor)
    of_device, of_node = _CAPABILITY.unpack(answer)
    return int(of_node if of_device & _HAS_NODE_ABILITIES else of_device)


def _lasting_name(device: Path) -> str:
    """Prefer udev's link to a camera, as its number can change when it is plugged in again."""
    links = sorted((device.parent / "v4l/by-id").glob("*"))
    return str(next((link for link in links if link.resolve() == device.resolve()), device))


def _pi_cameras() -> list[FoundCamera]:
    try:
        cameras = import_picamera2().global_camera_info()
    except (Unavailable, RuntimeError) as error:
        return [FoundCamera("libcamera:0", "Raspberry Pi camera", str(error))]
    return [
        FoundCamera(f"libcamera:{number}", camera["Model"])
        for number, camera in enumerate(cameras)
        if "/usb@" not in camera["Id"]  # libcamera lists webcams too
    ]
