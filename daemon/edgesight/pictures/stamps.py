"""Records in a stored JPEG where it lies on its camera's frame, so that later masks can be applied to it."""

import io
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from edgesight.cameras.frame import Picture
from edgesight.cameras.privacy import ORIENTATIONS, REACH, WHOLE_FRAME, MaskedPicture, Masks, Orientation
from edgesight.values.geometry import WHOLE, Box, Polygon, area

# Format 2 of pictures and examples: a JPEG comment holds this key, and a `Stamp` as JSON. Format 1 has none.
KEY, FORMAT = "edgesight", 2
JPEG_REACH = 16 + REACH  # compression spreads a pixel over its block
MAX_COMMENT_BYTES = 65_533


class Stamp(NamedTuple):
    """What is known about a stored picture. None: not known."""

    camera: str | None
    shown: Box | None  # its part of the frame
    masks: Masks = Masks()  # the privacy masks that it was made under

    def as_text(self) -> str:
        """The stamp as JSON, for a file's comment."""
        return json.dumps({KEY: FORMAT, "camera": self.camera, "shown": self.shown, **self.masks._asdict()})

    def lacks(self, in_force: Iterable[Masks]) -> tuple[Polygon, ...]:
        """The masks that are still to be applied to it, as they lie on its frame."""
        wanted = (polygon for masks in in_force for polygon in masks.on(self.masks.orientation))
        return tuple(polygon for polygon in wanted if polygon not in self.masks.polygons)

    def cover(self, picture: Picture, in_force: Iterable[Masks]) -> Picture:
        """The decoded picture under these masks. Where its place is unknown, any mask covers all of it."""
        polygons = self.lacks(in_force)
        masks = Masks((WHOLE_FRAME,) if polygons and self.shown is None else polygons)
        return MaskedPicture(picture, masks, (picture.width, picture.height), self.shown or WHOLE, JPEG_REACH)


def stamped(jpeg: bytes, stamp: Stamp) -> bytes:
    """A JPEG from `encode_jpeg`, with the stamp in it."""
    comment = stamp.as_text().encode()
    if len(comment) > MAX_COMMENT_BYTES:  # without the list, the masks are merely applied again
        comment = stamp._replace(masks=stamp.masks._replace(polygons=())).as_text().encode()
    end = 4 + int.from_bytes(jpeg[4:6])  # of the JFIF segment, which must stay first
    return jpeg[:end] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + jpeg[end:]


def stamp_of(jpeg: bytes) -> Stamp | None:
    """A JPEG's stamp, or None if it has none that this release can read."""
    from PIL import Image

    unreadable = suppress(OSError, ValueError, KeyError, Image.DecompressionBombError)
    with unreadable, Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
        return _parse(image.info["comment"])
    return None


def stamp_of_clip(mp4: bytes) -> Stamp | None:
    """An MP4's stamp, or None if it has none that this release can read."""
    import av

    with suppress(av.FFmpegError, KeyError), av.open(io.BytesIO(mp4), format="mp4") as container:
        return _parse(container.metadata["comment"])
    return None


def _parse(text: str | bytes) -> Stamp | None:
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(text)
        x0, y0, x1, y1 = map(float, fields["shown"])
        orientation = fields["orientation"] and Orientation(*fields["orientation"])
        polygons = tuple(tuple((x, y) for x, y in polygon) for polygon in fields["polygons"])
        if fields[KEY] == FORMAT and area(shown := (x0, y0, x1, y1)) and orientation in (*ORIENTATIONS, None):
            return Stamp(fields["camera"], shown, Masks(polygons, orientation))
    return None
