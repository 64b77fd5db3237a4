"""Files as a trail camera makes them."""

import io
import os
import subprocess
import time

import numpy as np
from PIL import Image

from tests.support.system import tool

DAY = 86400


def put(path, content, modified=None):
    """With `modified`, the file appears whole and with that time, as rsync leaves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if modified is None:
        path.write_bytes(content)
        return path
    (partial := path.with_name(".partial")).write_bytes(content)
    os.utime(partial, (modified, modified))
    return partial.replace(path)


def photo(pixels, taken=None, *, size=None, zone=None, **options):
    """A JPEG whose EXIF has the time `taken`: in local time, or else in UTC with `zone` named."""
    image, exif, content = Image.fromarray(pixels), Image.Exif(), io.BytesIO()
    if taken:
        moment = time.gmtime(taken) if zone else time.localtime(taken)
        exif[0x8769] = {0x9003: time.strftime("%Y:%m:%d %H:%M:%S", moment)} | ({0x9011: zone} if zone else {})
    image.resize(size or image.size, Image.Resampling.NEAREST).save(content, "JPEG", exif=exif, **options)
    return content.getvalue()


def film(path, pictures, taken=None, options=()):
    """The bytes of a video at 10 fps: MJPEG in an .avi, and else H.264."""
    height, width, _ = pictures[0].shape
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", "10", "-i", "-"]
    codec = ["-c:v", "libx264", "-preset", "ultrafast", "-pix_fmt", "yuv420p", "-g", "10"]
    if path.suffix == ".avi":
        codec = ["-c:v", "mjpeg", "-q:v", "4", "-pix_fmt", "yuvj422p"]
    if taken:
        codec += ["-metadata", time.strftime("creation_time=%Y-%m-%dT%H:%M:%SZ", time.gmtime(taken))]
    command = [tool("ffmpeg"), "-v", "error", "-y", *raw, *codec, *options, path]
    subprocess.run(command, input=np.stack(pictures).tobytes(), check=True)
    return path.read_bytes()
