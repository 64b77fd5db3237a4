"""Pictures from the bytes of JPEG, PNG and similar files."""

import io
import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from edgesight import limits
from edgesight.cameras.frame import BrokenFrame, Picture, RgbPicture, TooLarge, check_frame_size, turned
from edgesight.config.schema import Flip
from edgesight.values.geometry import WHOLE, Box, Size
from edgesight.values.tensors import Array

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "TIFF")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102  # EXIF and TIFF tags
_EXIF_IFD, _TIME, _TIME_TAKEN, _ZONE_TAKEN = 0x8769, 0x0132, 0x9003, 0x9011
# For each EXIF orientation, the clockwise turn and then the flip that make the picture upright.
_UPRIGHT: dict[object, tuple[int, Flip]] = {
    2: (0, "horizontal"),
    3: (180, "none"),
    4: (0, "vertical"),
    5: (90, "horizontal"),
    6: (90, "none"),
    7: (90, "vertical"),
    8: (270, "none"),
}
_JPEG_FORMATS = ("JPEG", "MPO")  # many cameras write the second, a JPEG with a preview appended
_PNG_BITS_OFFSET = 24
_TIFF_STARTS = (b"II*\0", b"MM\0*")
JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_JPEG_PADDINGS = (b"\x00" * 8, b"\xaa" * 8)  # libjpeg reads 8 bytes ahead
_OUTLIER_PERCENT = 0.1  # a sensor's dead and hot pixels must not set the range
_PREVIEW_SIDE = 320  # the least that a JPEG's first decoding leaves of its shorter side

# Our own size limits apply, and a flaw in a picture's metadata is no reason to print.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode_still(content: bytes) -> Picture:
    """Decode a picture, upright by its EXIF orientation. One over the limit for a frame is shrunk."""
    with _opened(_with_end_marker(content, may_shrink=True), may_shrink=True) as image:
        if _has_deep_colour(image, content):
            return RgbPicture(_decode_deep_colour(content))
        return _upright(image)


def picture_of_image(image: Image.Image) -> Picture:
    """A Pillow image of any mode, turned and shrunk as its file would be."""
    if not (image.width and image.height):
        raise BrokenFrame("the picture is empty")
    try:
        image.load()
        return _upright(image.convert("LA") if image.mode == "La" else image)  # "La" converts to nothing else
    except (OSError, SyntaxError, ValueError, AssertionError) as error:  # the last: its file was closed
        raise BrokenFrame(f"the Pillow image can't be read: {str(error) or 'its file is closed'}") from None


def _upright(image: Image.Image) -> Picture:
    orientation = image.getexif().get(_ORIENTATION)
    if image.format == "TIFF" and orientation in _UPRIGHT:
        # Pillow turns a TIFF as it loads it. In Pillow 9 only a copy has the new size.
        image, orientation = image.copy(), 1
    if (excess := image.width * image.height / limits.FRAME_PIXELS) > 1:
        image = image if image.mode in ("L", "RGB") else Image.fromarray(_rgb_pixels(image))
        image = image.reduce(math.ceil(math.sqrt(excess)))
    return turned(RgbPicture(_rgb_pixels(image)), *_UPRIGHT.get(orientation, (0, "none")))


def exif_time(path: Path) -> float | None:
    """When the camera says it was taken, in Unix seconds. With no zone given, that is local time."""
    with Image.open(path, formats=_FORMATS) as image:
        # Pillow would decode a PNG in search of EXIF after its pixels.
        exif = image.getexif() if image.format != "PNG" or "exif" in image.info else Image.Exif()
        details = exif.get_ifd(_EXIF_IFD)
    taken, zone = str(details.get(_TIME_TAKEN) or exif.get(_TIME))[:19], str(details.get(_ZONE_TAKEN))[:6]
    for text in (taken + zone, taken):
        with suppress(ValueError):
            return datetime.fromisoformat(text.replace(":", "-", 2)).timestamp()
    return None


class JpegPicture(Picture):
    """A camera's JPEG, decoded at a half, quarter or eighth of its size until someone needs more.

    The small decoding serves the motion gate and most models, and proves that the frame is complete.
    """

    def __init__(self, content: bytes) -> None:
        self._content = _with_end_marker(content)
        with _opened(self._content) as image:
            self.width, self.height = image.size
            image.draft("RGB", (_PREVIEW_SIDE, _PREVIEW_SIDE))
            self._decoded = RgbPicture(_rgb_pixels(image))

    def rgb(self, size: Size | None = None, window: Box = WHOLE) -> Array:
        size = size or self.size_of(window)
        width, height = self._decoded.size_of(window)
        if self._decoded.width < self.width and (width < size[0] or height < size[1]):
            with _opened(self._content) as image:
                self._decoded = RgbPicture(_rgb_pixels(image))
        return self._decoded.rgb(size, window)


def _with_end_marker(content: bytes, *, may_shrink: bool = False) -> bytes:
    """Add the end marker that some cameras omit, unless the JPEG is cut short and would end in grey."""
    if not content.startswith(JPEG_START) or content.rfind(_JPEG_END) > content.rfind(_JPEG_SCAN):
        return content
    decodings = []
    for padding in _JPEG_PADDINGS:  # a whole picture doesn't depend on what follows it
        with _opened(content + padding, may_shrink=may_shrink) as image:
            decodings.append(zlib.crc32(image.tobytes()))
    if decodings[0] != decodings[1]:
        raise BrokenFrame("the picture is cut short")
    return content + _JPEG_END


@contextmanager
def _opened(content: bytes, *, may_shrink: bool = False) -> Iterator[Image.Image]:
    """An image of which only the header has been read."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if may_shrink and image.width * image.height > limits.FRAME_PIXELS:
                _prepare_to_shrink(image, content)
            else:
                check_frame_size(*image.size)
            yield image
    except Image.DecompressionBombError:
        raise TooLarge("the picture", f"{limits.JPEG_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        if content.startswith(_TIFF_STARTS):
            raise BrokenFrame(
                "a TIFF that is damaged, or has float colour; save it with 8 or 16 bits"
            ) from None
        raise BrokenFrame("not a JPEG, PNG, BMP, PPM, WebP or TIFF picture") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError) as error:
        raise BrokenFrame(f"the picture is damaged or cut short ({error})") from None


def _prepare_to_shrink(image: Image.Image, content: bytes) -> None:
    """Have a JPEG decoded at a size that fits a frame. Raises TooLarge where memory wouldn't be bounded."""
    (width, height), is_jpeg = image.size, image.format in _JPEG_FORMATS
    is_plain = image.mode in ("L", "RGB") and image.format != "WEBP" and not _has_deep_colour(image, content)
    if is_jpeg and not image.info.get("progressive"):
        limit = limits.JPEG_PIXELS
    else:
        limit = limits.BUFFERED_PIXELS if is_plain else limits.FRAME_PIXELS
    if width * height > limit:
        raise TooLarge(f"{width}x{height}", f"{limit:,} pixels for this kind of picture")
    if is_jpeg:
        scale = 2 if math.ceil(width / 2) * math.ceil(height / 2) <= limits.FRAME_PIXELS else 4
        image.draft(image.mode, (width // scale, height // scale))


def _rgb_pixels(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):  # deep grey, which Pillow would clip instead of scaling
        image = Image.fromarray(_to_bytes(np.asarray(image)))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_deep_colour(image: Image.Image, content: bytes) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return content[_PNG_BITS_OFFSET] > 8
    return image.format == "TIFF" and bool(np.max(image.getexif().get(_BITS_PER_SAMPLE, 8)) > 8)


def _decode_deep_colour(content: bytes) -> Array:
    """Decode 16-bit colour with OpenCV, as Pillow would keep only each sample's high byte."""
    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if samples is None:
        raise BrokenFrame("the picture is damaged or cut short")
    return cv2.cvtColor(_to_bytes(samples), cv2.COLOR_BGR2RGB)


def _to_bytes(samples: Array) -> Array:
    """Scale samples to bytes. Floats are stretched, as is the narrow range of a thermal or raw sensor."""
    low, high = _range_of(samples)
    is_16_bit = samples.dtype.kind != "f" and samples.min() >= 0 and samples.max() < 2**16
    if is_16_bit and not 0 < high - low < 2**15:
        return (samples >> 8).astype(np.uint8)
    levels: Array = np.nan_to_num(samples.astype(np.float32), copy=False, nan=low).clip(low, high)
    levels -= low
    levels *= 255 / (high - low or 1)
    levels += 0.5
    return levels.astype(np.uint8)


def _range_of(samples: Array) -> tuple[float, float]:
    finite = samples[np.isfinite(samples)]
    if not finite.size:
        raise BrokenFrame("the picture holds no numbers")
    low, high = np.percentile(finite, (_OUTLIER_PERCENT, 100 - _OUTLIER_PERCENT), overwrite_input=True)
    return (float(low), float(high)) if low < high else (float(finite.min()), float(finite.max()))
