"""HTTP cameras: an MJPEG stream, or a still picture that is fetched again and again."""

import time
from collections.abc import Callable
from functools import partial
from http.client import HTTPException, HTTPResponse
from urllib import request
from urllib.error import HTTPError, URLError

from edgesight.cameras.address import Address, LoginRefused, parse_address
from edgesight.cameras.capture import Capture, Captures, Pause, TurnOf
from edgesight.cameras.frame import Picture
from edgesight.cameras.multipart import BodyReader
from edgesight.cameras.stills import JpegPicture, decode_still
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from edgesight.redaction import Secret

_SHORTEST_POLL = 1 / 30
_JPEG_START = b"\xff\xd8"


def http_captures(config: CameraConfig, turn_of: TurnOf | None, pause: Pause) -> Captures:
    address = parse_address(config)
    try:
        fetch, response = _log_in(address, config.timeout)
        with response:
            content_type = response.headers.get_content_type()
            if content_type.startswith("multipart/"):
                yield from _parts(response, config.timeout)
            elif content_type.startswith("image/") or response.peek(2).startswith(_JPEG_START):
                yield from _stills(response, fetch, config, pause)
            elif content_type == "text/html":
                raise Unavailable(
                    f"{address.host} sent a web page; use the URL of the stream or picture in it"
                )
    except EOFError:
        return
    except (OSError, HTTPException) as error:
        raise Unavailable(f"{address.host}: {_describe(error, config.timeout)}") from None
    # HLS, FLV and the like. Only these need FFmpeg loaded.
    from edgesight.cameras.streams import stream_captures

    yield from stream_captures(config, turn_of)


def _log_in(address: Address, timeout: float) -> tuple[Callable[[], HTTPResponse], HTTPResponse]:
    """A way to fetch the URL that the camera accepts, and its first answer."""
    for password in address.passwords:
        fetch = partial(_opener(address, password).open, address.url, timeout=timeout)
        try:
            return fetch, fetch()
        except HTTPError as error:
            if error.code != 401:
                raise
    raise LoginRefused


def _opener(address: Address, password: Secret) -> request.OpenerDirector:
    handlers: list[request.BaseHandler] = [request.ProxyHandler({})]  # a proxy can't reach a local camera
    if address.username or password.reveal():
        logins = request.HTTPPasswordMgrWithDefaultRealm()
        # For this host alone, so that a redirect can't carry the password elsewhere.
        logins.add_password(None, f"{address.scheme}://{address.host}/", address.username, password.reveal())
        handlers += [request.HTTPDigestAuthHandler(logins), request.HTTPBasicAuthHandler(logins)]
    return request.build_opener(*handlers)


def _parts(response: HTTPResponse, timeout: float) -> Captures:
    reader = BodyReader(response.read1, timeout)
    boundary = response.headers.get_boundary("")
    while True:
        yield Capture(None, partial(_decode, reader.next_part(boundary)))


def _stills(
    response: HTTPResponse,
    fetch: Callable[[], HTTPResponse],
    config: CameraConfig,
    pause: Pause,
) -> Captures:
    interval = max(1 / config.fps if config.fps else 0, _SHORTEST_POLL)
    due = time.monotonic()
    while True:
        with response:
            content = BodyReader(response.read1, config.timeout).whole()
        yield Capture(None, partial(_decode, content))
        due = max(due + interval, time.monotonic())
        if pause(due - time.monotonic()):
            raise EOFError
        response = fetch()


def _decode(content: bytes) -> Picture:
    return JpegPicture(content) if content.startswith(_JPEG_START) else decode_still(content)


def _describe(error: BaseException | str, timeout: float) -> str:
    match error:
        case HTTPError():
            return f"it answered {error.code} {error.reason}"
        case URLError():
            return _describe(error.reason, timeout)
        case TimeoutError():
            return f"no picture came within {timeout:g} s"
        case OSError(strerror=str(text)):
            return text
    return f"its answer was cut short or is not HTTP ({type(error).__name__})"
