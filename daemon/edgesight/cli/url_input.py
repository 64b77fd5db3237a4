"""A URL that `infer` is given: a picture or a video to download, or a live stream."""

import logging
import re
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import requests

from edgesight import limits
from edgesight.cameras import reader
from edgesight.cameras.frame import Frame
from edgesight.cameras.frame_queue import Offline
from edgesight.cameras.network import LoginRefused, parse_address
from edgesight.cameras.sources import HTTP, kind_of
from edgesight.cameras.sources.files import is_picture, read_frames
from edgesight.cameras.sources.http import HTTP_ERRORS, HttpClient, explain_error
from edgesight.cli.inputs import Length, Opened, length_of
from edgesight.config.schema import CameraConfig
from edgesight.errors import EdgesightError, InputError, Unavailable
from edgesight.plumbing.progress import ProgressBar
from edgesight.plumbing.redaction import redact

STOP_SECONDS = 1.0
REFUSED = "the login was refused; give it as USER:PASSWORD@ before the host"
_STREAM_TYPES = re.compile(r"multipart/|.*mpegurl")
_ENDLESS_TYPES = re.compile(r"video/(x-flv|mp2t|x-motion-jpeg)")  # unless the answer has a length
_PICTURE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")


class UrlInput:
    """An input at a URL. Its password and tokens are in nothing that it shows or raises."""

    length = Length()

    def __init__(self, url: str) -> None:
        self._camera = CameraConfig(source=url, fps=0)
        self._address = parse_address(self._camera)
        self.source = redact(self._address.url)
        last = PurePosixPath(redact(self._address.path).partition("?")[0]).name
        self.name = Path(re.sub(r"[^\w.-]+", "_", unquote(last))[-100:].strip(".") or "index")

    @contextmanager
    def open(self) -> Iterator[Opened]:
        """Download it, or join its stream. Raises InputError if it can't be read, and so do its frames."""
        with tempfile.TemporaryDirectory(prefix="edgesight-") as folder:
            path = self._download(Path(folder)) if kind_of(self._camera.source) is HTTP else None
            if path:
                yield Opened(self._file_frames(path), length_of(path), is_picture(path))
            else:
                yield Opened(self._live_frames(), is_live=True)

    def _download(self, folder: Path) -> Path | None:
        """Save a picture or video, or return None for a stream. A video's index may come last."""
        try:
            with closing(HttpClient(self._address, self._camera)) as client, client.get() as response:
                kind = response.headers.get("Content-Type", "").lower()
                size = response.raw.length_remaining
                is_endless = size is None and _ENDLESS_TYPES.match(kind)
                if is_endless or _STREAM_TYPES.match(kind) or self.name.suffix == ".m3u8":
                    return None
                if kind.startswith("text/html"):
                    raise InputError("it is a web page; use the URL of the picture or video in it")
                is_image = kind.startswith("image/") or is_picture(self.name)
                limit = limits.PICTURE_BYTES if is_image else limits.DOWNLOAD_BYTES
                _save(response, path := folder / "download", size, limit)
        except LoginRefused:
            raise InputError(f"{self.source}: {REFUSED}") from None
        except EdgesightError as error:
            raise InputError(self._worded(error)) from None
        except HTTP_ERRORS as error:
            cause = explain_error(error, self._address, self._camera.timeout)
            raise InputError(self._worded(cause)) from None
        with path.open("rb") as file:
            is_image = is_image or file.read(4).startswith(_PICTURE_STARTS)
        return path.rename(path.with_suffix(".jpg")) if is_image else path  # any picture's suffix will do

    def _file_frames(self, path: Path) -> Generator[Frame, None, None]:
        try:
            yield from (frame for _, frame in read_frames(path))
        except InputError as error:
            raise InputError(str(error).replace(str(path), self.source)) from None

    def _live_frames(self) -> Generator[Frame, None, None]:
        """The newest frame each time, until the stream fails. Positions count from the first."""
        if not reader.log.isEnabledFor(logging.DEBUG):
            reader.log.setLevel(logging.ERROR)  # it would repeat the error that is raised here
        camera, began = reader.CameraReader(self.source, self._camera), None
        camera.start()
        try:
            while not isinstance(item := camera.take(None), Offline):
                if isinstance(item, Frame):
                    began = item.position if began is None else began
                    yield replace(item, position=item.position - began)
            message = self._worded(REFUSED if "refused the login" in item.reason else item.reason)
            raise InputError(message) if began is None else Unavailable(message)
        finally:
            camera.stop(STOP_SECONDS)

    def _worded(self, cause: object) -> str:
        return f"{self.source}: {str(cause).removeprefix(f'{self._address.host}: ')}"


def _save(response: requests.Response, path: Path, size: int | None, limit: int) -> None:
    with (
        path.open("wb") as file,
        ProgressBar(total=size, unit="B", unit_scale=True, leave=False, disable=None) as bar,
    ):
        for chunk in response.iter_content(64 * limits.KIB):
            bar.update(file.write(chunk))
            if max(file.tell(), size or 0) > limit:
                raise InputError(f"larger than the limit of {limits.describe_size(limit)} for a download")
