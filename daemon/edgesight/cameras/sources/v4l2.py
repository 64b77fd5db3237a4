"""USB and other V4L2 cameras."""

from __future__ import annotations

import errno
import time
from contextlib import closing
from functools import partial

import av

from edgesight.cameras.decoder import LIVE_OPTIONS, open_container, video_stream
from edgesight.cameras.discovery import explain_device_error
from edgesight.cameras.frame import BrokenFrame, Capture, Captures, Picture
from edgesight.cameras.receiver import receive
from edgesight.cameras.sources.opening import Opening
from edgesight.cameras.video_frames import ColourReader, picture_of
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from edgesight.values.geometry import Size

# MJPEG first: it leaves room on the USB bus for other cameras and a Coral. "" takes any raw format.
_FORMATS = {"auto": ("mjpeg", "yuyv422", ""), "mjpeg": ("mjpeg",), "yuyv": ("yuyv422",)}
# A blocking read of a silent camera never returns, whatever the timeout. The flag has no name as an option.
_NONBLOCKING = {"fflags": "+4"}
_RETRY_SECONDS = 0.01


def captures(opening: Opening) -> Captures:
    """Yield a V4L2 device's frames."""
    config = opening.config
    try:
        with _open(config, opening.size) as container:
            stream = video_stream(container)
            codec = stream.codec_context
            codec.thread_count = 1
            colours = ColourReader()
            frames = iter(partial(_read, container, config), None)
            with receive(frames, lambda frame: len(frame[1])) as received:
                for (timestamp, content), arrival in received:
                    yield Capture(timestamp, partial(_load, codec, colours, content), arrival)
    except av.FFmpegError as error:
        raise Unavailable(f"{config.source}: {explain_device_error(error.errno, error.strerror)}") from None


def _open(config: CameraConfig, size: Size | None) -> av.container.InputContainer:
    options = LIVE_OPTIONS | _NONBLOCKING | ({"video_size": f"{size[0]}x{size[1]}"} if size else {})
    for name in _FORMATS[config.pixel_format]:
        try:
            choice = {"input_format": name} if name else {}
            return open_container(config.source, options | choice, config.timeout, demuxer="v4l2")
        except av.FFmpegError as error:
            if error.errno != errno.EINVAL:
                raise
    raise Unavailable(
        f'{config.source}: it offers no format that suits pixel_format = "{config.pixel_format}"'
    )


def _read(container: av.container.InputContainer, config: CameraConfig) -> tuple[float | None, bytes]:
    """The next frame, copied: a packet points into the driver's memory, which goes when the device closes."""
    deadline = time.monotonic() + config.timeout
    while time.monotonic() < deadline:
        try:
            with closing(container.demux()) as packets:  # type: ignore[type-var]
                packet = next(packets)
                timestamp = None if packet.pts is None else float(packet.pts * packet.time_base)
                return timestamp, b"" if packet.is_corrupt else bytes(packet)
        except BlockingIOError:
            time.sleep(_RETRY_SECONDS)
    raise Unavailable(f"{config.source} sent no video for {config.timeout:g} s")


def _load(codec: av.VideoCodecContext, colours: ColourReader, content: bytes) -> Picture:
    if not content:
        raise BrokenFrame("the driver marked the frame as damaged")
    if codec.name == "mjpeg":
        from edgesight.cameras.picture_formats import JpegPicture

        return JpegPicture(content)
    frame = codec.decode(av.Packet(content))[0]
    return picture_of(frame, colours.read(frame))
