"""Connects to a new camera: finds its smaller stream and takes one picture, without locking its account."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from edgesight.cameras import onvif
from edgesight.cameras.frame import Frame, Picture
from edgesight.cameras.frame_queue import Ended, Offline
from edgesight.cameras.network import parse_address
from edgesight.cameras.reader import CameraReader
from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.isolation import call_isolated

# Each brand's RTSP port, and the paths of its sub-stream and its main stream.
BRANDS = {
    "Amcrest or Dahua": (554, "/cam/realmonitor?channel=1&subtype=1", "/cam/realmonitor?channel=1&subtype=0"),
    "Axis": (554, "/axis-media/media.amp?resolution=640x360", "/axis-media/media.amp"),
    "Foscam": (88, "/videoSub", "/videoMain"),
    "Hikvision or Annke": (554, "/Streaming/Channels/102", "/Streaming/Channels/101"),
    "Reolink": (554, "/h264Preview_01_sub", "/h264Preview_01_main"),
    "TP-Link Tapo": (554, "/stream2", "/stream1"),
    "Uniview": (554, "/media/video2", "/media/video1"),
}
SMALLEST_USEFUL, LARGEST_SUB_STREAM = 480, 1280  # widths
# Cameras lock an account after five to seven wrong passwords, for up to half an hour.
MAX_REFUSALS, REFUSAL_SECONDS = 3, 1800.0
PICTURE_SECONDS, ONVIF_SECONDS = 25.0, 3 * onvif.ANSWER_SECONDS
# In FFmpeg's words. For a path that they lack, servers give 400, 404, 451 or 454.
_NO_SUCH_STREAM = re.compile(r"Server returned (400|404|4XX)")


class Connected(NamedTuple):
    """A camera that works."""

    source: str
    picture: Picture
    note: str


class NoSuchStream(Unavailable):
    """The camera answered, and has nothing at that path."""


class CameraConnector:
    """Tries cameras, one at a time. Each method raises InputError or Unavailable, with the remedy."""

    def __init__(self, state_dir: Callable[[], Path]) -> None:
        self._state_dir = state_dir  # it has the certificates that cameras have shown before
        self._refusals: defaultdict[str, list[float]] = defaultdict(list)  # by host: when it refused a login

    def by_onvif(self, address: str, camera: CameraConfig) -> Connected:
        """Ask the camera for its streams, and try the most suitable. `camera` has the login and masks."""
        if not onvif.is_installed():
            raise InputError("ONVIF isn't installed on this board, so give the camera's brand or its URL")
        self._refuse_lockout(address := _checked(address))
        login = camera.username or "", camera.password.reveal() if camera.password else ""
        try:
            found = call_isolated(f"{onvif.__name__}:streams", address, *login, timeout=ONVIF_SECONDS)
        except InputError as error:
            if onvif.REFUSED in str(error):
                self._note_refusal(address)
            raise
        found.sort(key=lambda stream: (stream[1] < SMALLEST_USEFUL, abs(stream[1] - SMALLEST_USEFUL)))
        if found[0][1] > LARGEST_SUB_STREAM:
            found.sort(key=lambda stream: stream[1])
        return self._first_of([url for url, _ in found[:2]], camera)

    def by_brand(self, brand: str, address: str, camera: CameraConfig) -> Connected:
        """Try the paths that the brand uses. The address may have a port."""
        if brand not in BRANDS:
            raise InputError(f"choose one of {', '.join(BRANDS)}")
        (port, *paths), address = BRANDS[brand], _checked(address)
        host = address if re.search(r":\d+$", address) else f"{address}:{port}"
        try:
            return self._first_of([f"rtsp://{host}{path}" for path in paths], camera)
        except NoSuchStream:
            raise InputError(
                f"{host} has no stream at the paths that {brand} uses. Try ONVIF, or its URL"
            ) from None

    def by_source(self, camera: CameraConfig) -> Connected:
        """Try a URL, or a camera that is plugged in."""
        return self._first_of([camera.source], camera)

    def _first_of(self, sources: list[str], camera: CameraConfig) -> Connected:
        """Return the first source that works. Only a path that the camera lacks leads on to the next."""
        try:
            picture = self._picture_of(replace(camera, source=sources[0]))
        except NoSuchStream:
            if sources[1:]:
                return self._first_of(sources[1:], camera)
            raise
        note = ""
        if "://" in sources[0] and max(picture.native) > LARGEST_SUB_STREAM:
            note = "No sub-stream was found. Switching one on in the camera would save much CPU."
        return Connected(sources[0], picture, note)

    def _picture_of(self, camera: CameraConfig) -> Picture:
        host = parse_address(camera).host if "://" in camera.source else ""
        self._refuse_lockout(host)
        reader = CameraReader("being set up", camera, state_dir=self._state_dir())
        give_up = time.monotonic() + PICTURE_SECONDS
        reader.start()
        try:
            while (left := give_up - time.monotonic()) > 0:
                match reader.take(left):
                    case Frame(picture=picture):
                        return picture
                    case Offline() if reader.login_refused:
                        for _ in parse_address(camera).passwords:  # each reading of it was tried
                            self._note_refusal(host)
                        raise InputError("the camera refused the user name or the password")
                    case Offline(reason) if _NO_SUCH_STREAM.search(reason):
                        raise NoSuchStream(f"the camera has no stream at that path ({reason})")
                    case Offline(reason):
                        raise Unavailable(reason)
                    case Ended(error=error):
                        raise error or Unavailable("it gave no picture")
        finally:
            reader.stop(reader.close_timeout)
        raise Unavailable(f"it gave no picture in {PICTURE_SECONDS:g} s")

    def _refuse_lockout(self, host: str) -> None:
        refusals = self._refusals.get(_without_port(host), ())
        recent = [at for at in refusals if time.monotonic() - at < REFUSAL_SECONDS]
        if len(recent) >= MAX_REFUSALS:
            minutes = round((recent[0] + REFUSAL_SECONDS - time.monotonic()) / 60) + 1
            raise InputError(
                f"one more wrong password could lock the camera's account. Try again in {minutes} min"
            )

    def _note_refusal(self, host: str) -> None:
        self._refusals[_without_port(host)].append(time.monotonic())


def _without_port(host: str) -> str:
    return re.sub(r":\d+$", "", host.lower())


def _checked(address: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:]+\])(?::(\d{1,5}))?", address := address.strip())
    if not (match and 0 < int(match[1] or 1) <= 65_535):
        raise InputError("expected the camera's address, such as 192.168.1.20")
    return address
