"""A stand-in for libcamera's Python module, with as much of it as the real Picamera2 uses.

Its sensors are modelled on Camera Modules 1, 2 and 3.
"""

import os
import sys
import threading
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace

_libcamera = sys.modules[__name__]

StreamRole = Enum("StreamRole", "StillCapture Raw VideoRecording Viewfinder")
ControlType = Enum("ControlType", "Integer Rectangle Size")
Orientation = Enum(
    "Orientation", [f"Rotate{turn}{side}" for turn in (0, 90, 180, 270) for side in ("", "Mirror")]
)
CameraConfiguration = SimpleNamespace(Status=Enum("Status", "Valid Adjusted Invalid"))
FrameMetadata = SimpleNamespace(Status=Enum("Status", "Success"))
PixelFormat, SensorConfiguration = str, SimpleNamespace

RED_IN_MEMORY = {"RGB888": b"\0\0\xff", "BGR888": b"\xff\0\0", "XBGR8888": b"\xff\0\0\xff"}
SENSORS = {  # bit depths, and for each size its crop of the sensor and its shortest frame in microseconds
    "ov5647": ((10,), {
        (640, 480): ((16, 0, 2560, 1920), 16_971),
        (1296, 972): ((0, 0, 2592, 1944), 23_123),
        (1920, 1080): ((348, 434, 1928, 1080), 32_658),
        (2592, 1944): ((0, 0, 2592, 1944), 63_965),
    }),
    "imx219": ((10, 8), {
        (640, 480): ((1000, 752, 1280, 960), 9_678),
        (1640, 1232): ((0, 0, 3280, 2464), 23_895),
        (1920, 1080): ((680, 692, 1920, 1080), 21_022),
        (3280, 2464): ((0, 0, 3280, 2464), 47_192),
    }),
    "imx708": ((10,), {
        (1536, 864): ((768, 432, 3072, 1728), 8_324),
        (2304, 1296): ((0, 0, 4608, 2592), 17_848),
        (4608, 2592): ((0, 0, 4608, 2592), 69_686),
    }),
}  # fmt: skip


@dataclass(frozen=True)
class ControlId:
    name: str
    type: ControlType = ControlType.Integer


controls = SimpleNamespace(
    AfModeEnum=Enum("AfModeEnum", "Manual Auto Continuous"),
    ExposureTime=ControlId("ExposureTime"),
    AnalogueGain=ControlId("AnalogueGain"),
    draft=SimpleNamespace(NoiseReductionModeEnum=Enum("NoiseReductionModeEnum", "Fast HighQuality Minimal")),
)


@dataclass
class Size:
    width: int
    height: int


@dataclass
class Rectangle:
    x: int
    y: int
    width: int
    height: int


class Transform:
    def __init__(self, other=None, *, hflip=0, vflip=0, transpose=0):
        vars(self).update(vars(other) if other else {"hflip": hflip, "vflip": vflip, "transpose": transpose})

    def __str__(self):
        return str(vars(self))


class ColorSpace:
    YcbcrEncoding, Range = SimpleNamespace(Null=None), SimpleNamespace(Full=None)
    primaries = transferFunction = ycbcrEncoding = range = None  # noqa: N815
    Sycc = Smpte170m = Rec709 = Raw = classmethod(lambda cls: cls())

    def __init__(self, other=None):
        pass

    def __str__(self):
        return "a colour space"


class FrameBuffer:
    Plane = SimpleNamespace
    metadata = SimpleNamespace(status=FrameMetadata.Status.Success)

    def __init__(self, planes):
        self.planes = planes


class Request:
    Status = Enum("Status", "Complete")
    status = Status.Complete

    def __init__(self, cookie):
        self.cookie, self.buffers, self.metadata = cookie, {}, {}

    def add_buffer(self, stream, buffer):
        self.buffers[stream] = buffer

    def reuse(self):
        pass


class Configuration(list):
    sensor_config = None
    at = list.__getitem__

    def validate(self):
        for stream in self:
            stream.stride = stream.size.width * len(RED_IN_MEMORY.get(stream.pixel_format, b".."))
            stream.frame_size = stream.stride * stream.size.height
        return CameraConfiguration.Status.Valid


class Camera:
    """It sees only red. Tests set `busy` and `cable`, and read `mode`, `settings` and `queued`."""

    def __init__(self, model, place="/base/i2c@1"):
        self.id = f"{place}/{model}"
        self.properties = {ControlId("Model"): model, ControlId("ColorFilterArrangement"): 0}
        self.busy, self.cable = False, True
        self.settings, self.queued = {}, []
        self._model = model
        self._depths, self._modes = SENSORS[model]
        self.mode = (*max(self._modes), self._depths[0])
        self._stopping = threading.Event()

    @property
    def crop(self):
        return self._modes[self.mode[:2]][0]

    @property
    def controls(self):
        crop, shortest = self._modes[self.mode[:2]]
        ranges = {
            "FrameDurationLimits": (shortest, 3_000_000),
            "ScalerCrop": (Rectangle(0, 0, 64, 64), Rectangle(*crop)),
            "ExposureTime": (75, 3_000_000),
            "NoiseReductionMode": (0, 4),
            **({"AfMode": (0, 2)} if self._model == "imx708" else {}),
        }
        return {ControlId(name): SimpleNamespace(min=a, max=b, default=a) for name, (a, b) in ranges.items()}

    def acquire(self):
        if self.busy:
            raise RuntimeError("Failed to acquire camera: Device or resource busy")
        self.busy = True

    def release(self):
        self.busy = False

    def generate_configuration(self, roles):
        sizes = [Size(*size) for size in self._modes]
        formats = SimpleNamespace(
            pixel_formats=[f"SRGGB{bits}" for bits in self._depths], sizes=lambda _: sizes
        )
        return Configuration(SimpleNamespace(stream=object(), formats=formats) for _ in roles)

    def configure(self, configuration):
        sensor, self._main = configuration.sensor_config, configuration[0]
        self.mode = sensor.output_size.width, sensor.output_size.height, sensor.bit_depth

    def create_request(self, cookie):
        return Request(cookie)

    def queue_request(self, request):
        self.queued.append(request)

    def start(self, settings):
        self.settings = {control.name: value for control, value in settings.items()}
        self._stopping.clear()
        self._thread = threading.Thread(target=self._expose, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()
        self.queued.clear()

    def _expose(self):
        red = RED_IN_MEMORY[self._main.pixel_format] * (self._main.size.width * self._main.size.height)
        while not self._stopping.wait(self.settings["FrameDurationLimits"][0] / 1e6):
            if self.cable and self.queued:
                request = self.queued.pop(0)
                os.pwrite(request.buffers[self._main.stream].planes[0].fd, red, 0)
                _manager.complete(request)


class CameraManager:
    def __init__(self):
        self.cameras = []
        self.event_fd, self._signal = os.pipe()
        self._ready = []
        self._lock = threading.Lock()

    @staticmethod
    def singleton():
        return _manager

    def complete(self, request):
        with self._lock:
            self._ready.append(request)
            os.write(self._signal, b"!")

    def get_ready_requests(self):
        with self._lock:
            ready, self._ready = self._ready, []
            os.read(self.event_fd, len(ready))
            return ready


_manager = CameraManager()
