"""Pictures from the bytes of JPEG, PNG and similar files."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgesight.cameras.capture import BrokenFrame, TooLarge, check_frame_size
from edgesight.cameras.frame import Picture, RgbPicture
from edgesight.geometry import WHOLE, Box, Size
from edgesight.tensors import Array

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "WEBP", "TIFF")
_ORIENTATION = 0x0112  # the EXIF tag
_PREVIEW_SIDE = 320  # the least that a JPEG's first decoding leaves of its shorter side

# Our own size limit is far below Pillow's, and a flaw in a picture's metadata is no reason to print.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode_still(content: bytes) -> Picture:
    """Every pixel, upright as the EXIF orientation says."""
    with _opened(content) as image:
        upright = image.getexif().get(_ORIENTATION, 1) == 1  # then spare a copy
        return RgbPicture(_rgb_pixels(image if upright else ImageOps.exif_transpose(image)))


class JpegPicture(Picture):
    """A camera's JPEG, decoded at a half, quarter or eighth of its size until someone needs more.

    The small decoding serves the motion gate and most models, and proves that the frame is complete.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        with _opened(content) as image:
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


@contextmanager
def _opened(content: bytes) -> Iterator[Image.Image]:
    """An image of which only the header has been read."""
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            check_frame_size(*image.size)
            yield image
    except Image.DecompressionBombError:
        raise TooLarge from None
    except UnidentifiedImageError:
        raise BrokenFrame("not a JPEG, PNG, BMP, PPM, WebP or TIFF picture") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError) as error:
        raise BrokenFrame(f"the picture is damaged or cut short ({error})") from None


def _rgb_pixels(image: Image.Image) -> Array:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
