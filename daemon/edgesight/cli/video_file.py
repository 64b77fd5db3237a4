"""An H.264 MP4 of frames with something drawn on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2

from edgesight.cameras.frame import Frame
from edgesight.drawing import Canvas
from edgesight.errors import EdgesightError
from edgesight.values.geometry import Size, fit
from edgesight.values.tensors import Array

MIN_SIDE, MAX_SIDE = 640, 1920  # of the longer side; text would fill a smaller picture
TICK = Fraction(1, 1000)
# PyAV converts colour by BT.601, and a browser would take untagged HD video for BT.709.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "colorspace": "smpte170m"}


class VideoFile:
    """An MP4 being written. Frames keep their times, so it plays at the clip's pace whatever `fps` is."""

    def __init__(self, path: Path, fps: float | None = None, comment: str | None = None) -> None:
        self.path = path
        self._size: Size | None = None
        self._last_pts = -1
        path.open("wb").close()  # FFmpeg opens it only with the first packet
        with self._wording_errors():
            # `faststart` puts the index first, so that a browser plays it before it has all of it.
            self._container = av.open(f"file:{path}", "w", "mp4", options={"movflags": "+faststart"})
            self._stream = self._container.add_stream("h264", Fraction(fps or 25).limit_denominator(1001))
        if comment:
            self._container.metadata["comment"] = comment

    def add(self, frame: Frame, draw: Callable[[Canvas], None]) -> None:
        """Encode one frame, after `draw` has drawn on it."""
        picture = frame.picture.width, frame.picture.height
        self._size = self._size or self._begin(picture)
        # A folder's pictures can differ in shape, and are then centred on black.
        _, size, margins, _ = fit("letterbox", picture, self._size)
        canvas = Canvas(frame.picture.rgb(size))
        draw(canvas)
        pixels: Array = cv2.copyMakeBorder(canvas.pixels, *margins, cv2.BORDER_CONSTANT)

        encoded = av.VideoFrame.from_ndarray(pixels, format="bgr24")
        self._last_pts = max(round(frame.position / TICK), self._last_pts + 1)
        encoded.pts, encoded.time_base = self._last_pts, TICK
        with self._wording_errors():
            self._container.mux(self._stream.encode(encoded))

    def close(self) -> None:
        """Write the frames that the encoder still holds, and finish the file."""
        with self._wording_errors(), self._container:
            if self._size:
                self._container.mux(self._stream.encode())

    def _begin(self, picture: Size) -> Size:
        zoom = min(max(max(picture), MIN_SIDE), MAX_SIDE) / max(picture)
        width, height = (max(2 * round(side * zoom / 2), 2) for side in picture)  # 4:2:0 needs even sides
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base, codec.options = TICK, dict(ENCODER_OPTIONS)
        return width, height

    @contextmanager
    def _wording_errors(self) -> Iterator[None]:
        try:
            yield
        except av.codec.codec.UnknownCodecError:
            raise EdgesightError("writing a video needs an H.264 encoder, and this FFmpeg has none") from None
        except av.FFmpegError as error:
            raise EdgesightError(f"{self.path}: can't write the video: {error.strerror}") from None
