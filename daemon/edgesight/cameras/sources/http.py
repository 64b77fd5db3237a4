"""HTTP cameras: an MJPEG stream, or a still picture that is fetched repeatedly."""

import re
import ssl
import time
import warnings
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from email.message import Message
from functools import cached_property, partial
from http.client import HTTPException
from itertools import repeat
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from edgesight import limits
from edgesight.cameras.certificates import CertificateRefused, check_certificate, must_verify
from edgesight.cameras.frame import Capture, Captures, Picture
from edgesight.cameras.network import Address, LoginRefused
from edgesight.cameras.picture_formats import JPEG_START, JpegPicture, decode_still
from edgesight.cameras.receiver import receive
from edgesight.cameras.sources.opening import Opening
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from edgesight.plumbing.tls import client_context

HTTP_ERRORS = (OSError, HTTPException, urllib3.exceptions.HTTPError)  # requests' own are OSErrors

_BETWEEN_CHALLENGES = re.compile(r"(?i),\s*(?=[\w-]+ +[\w-]+=)")
_ALGORITHM = re.compile(r'(?i)\balgorithm="?([\w-]+)')
_DIGEST_ALGORITHMS = ("MD5", "MD5-SESS", "SHA-256", "SHA-512", "SHA")  # those that requests knows

_HEADER_BYTES = 16 * limits.KIB
_CHUNK_BYTES = 256 * limits.KIB
_LENGTH = re.compile(rb"(?im)^content-length:[ \t]*(\d{1,12})")
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")

_MIN_POLL_SECONDS = 1 / 30

# This warning would come with every picture from a camera that has `verify = false`.
warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)


class HttpClient:
    """Fetches one camera's URL. A wrong password costs one failed login."""

    def __init__(self, address: Address, config: CameraConfig) -> None:
        self._address = address
        self._timeout = config.timeout
        self._session = session = requests.Session()
        self._digest = _DigestAuth(address, session)
        session.trust_env = False  # a proxy can't reach a local camera
        session.headers.update({"Accept-Encoding": "identity", "Connection": "close"})
        session.hooks["response"].append(_skip_redirects_body)
        session.auth = self._digest if address.has_login else None
        session.verify = must_verify(address, config)
        if session.verify:
            session.mount("https://", _TlsAdapter(address, config))

    @property
    def digest_algorithm(self) -> str | None:
        """The algorithm of the Digest login, if there was one."""
        return self._digest.algorithm

    def get(self) -> requests.Response:
        """A successful answer, with its body unread."""
        response = self._request()
        if isinstance(self._session.auth, _DigestAuth) and self._digest.asks_for_basic(response):
            response.close()
            login = self._address.username.encode(), self._address.password.reveal().encode()
            self._session.auth = HTTPBasicAuth(*login)
            response = self._request()
        if response.ok:
            return response
        response.close()
        if response.status_code == 401 or (response.status_code == 403 and self._address.has_login):
            raise LoginRefused(response.status_code)
        raise Unavailable(f"{self._address.host}: it answered {response.status_code} {response.reason}")

    def close(self) -> None:
        """Drop its connections."""
        self._session.close()

    def _request(self) -> requests.Response:
        self.close()  # a camera may be closing the connection that requests would use again
        return self._session.get(self._address.url, stream=True, timeout=self._timeout)


def explain_error(error: BaseException, address: Address, timeout: float) -> Unavailable:
    """Word one of `HTTP_ERRORS` by its first cause, as their own texts repeat the URL."""
    text = f"its answer was cut short or is not HTTP ({type(error).__name__})"
    if isinstance(error, requests.TooManyRedirects):
        text = "it redirects without end"
    cause: BaseException | None = error
    while cause:
        match cause:
            case ssl.SSLCertVerificationError():
                return CertificateRefused(address, cause)
            case TimeoutError():
                text = f"no picture came within {timeout:g} s"
            case OSError(strerror=str(words)):
                text = words
        cause = cause.__cause__ or cause.__context__
    return Unavailable(f"{address.host}: {text}")


class _DigestAuth(HTTPDigestAuth):
    """Answers one Digest challenge, from the camera's host only. requests would merge all, from any host."""

    def __init__(self, address: Address, session: requests.Session) -> None:
        super().__init__(address.username, address.password.reveal())
        self.algorithm: str | None = None
        self._url = address.url
        self._is_other_host: Callable[[str, str], bool] = session.should_strip_auth

    def handle_401(self, r: requests.Response, **kwargs: Any) -> requests.Response:
        digests = {each: _algorithm_of(each) for each in self._challenges(r, "digest")}
        if not digests:
            return r
        r.close()  # so that its body isn't read, however long
        known = [each for each, algorithm in digests.items() if algorithm in _DIGEST_ALGORITHMS]
        if not known:
            if self._challenges(r, "basic"):
                return r
            raise Unavailable(f"it asks for a Digest login by {' or '.join(digests.values())}; allow SHA-256")
        # MD5 where both are offered, as FFmpeg may have to log in too, and knows no other.
        chosen = min(known, key=lambda each: _DIGEST_ALGORITHMS.index(digests[each]))
        r.headers["WWW-Authenticate"], self.algorithm = chosen, digests[chosen]
        answer: requests.Response = super().handle_401(r, **kwargs)  # type: ignore[no-untyped-call]
        return answer

    def asks_for_basic(self, response: requests.Response) -> bool:
        """Whether to try Basic. After a Digest login, that would be a second failed login."""
        return self.algorithm is None and bool(self._challenges(response, "basic"))

    def _challenges(self, response: requests.Response, scheme: str) -> list[str]:
        if response.status_code != 401 or self._is_other_host(self._url, response.url):
            return []
        challenges = _BETWEEN_CHALLENGES.split(response.headers.get("WWW-Authenticate", ""))
        return [each for each in challenges if each.lower().startswith(scheme)]


class _TlsAdapter(HTTPAdapter):
    """Trusts `ca_file` or the system's CAs, where requests would trust a bundle of its own."""

    def __init__(self, address: Address, config: CameraConfig) -> None:
        super().__init__()
        self._address, self._config = address, config

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return super().build_connection_pool_key_attributes(*args, **kwargs)[0], self._trust

    @cached_property
    def _trust(self) -> dict[str, Any]:
        """The pool's TLS settings, made on first use so that plain HTTP never loads the CAs."""
        address, config = self._address, self._config
        pinned = config.ca_file and address.scheme == "https" and check_certificate(address, config)
        context = client_context(config.ca_file)
        context.check_hostname = not pinned
        return {"ssl_context": context, "assert_fingerprint": pinned.fingerprint if pinned else None}

    def cert_verify(self, conn: Any, url: str, verify: object, cert: object) -> None:
        """Do nothing, where requests would add its bundle."""


def _algorithm_of(challenge: str) -> str:
    return named[1].upper() if (named := _ALGORITHM.search(challenge)) else "MD5"


def _skip_redirects_body(response: requests.Response, **_: Any) -> None:
    if response.is_redirect:
        response.close()


class BodyReader:
    """Reads a response a picture at a time, each within a size limit and `timeout` seconds.

    `receive(n)` gives up to n bytes as soon as there are any, and none at the end.
    """

    def __init__(self, receive: Callable[[int], bytes], timeout: float) -> None:
        self.has_ended = False
        self._receive = receive
        self._timeout = timeout
        self._deadline = 0.0
        self._buffer = bytearray()

    def starts_with(self, start: bytes) -> bool:
        """Whether the body begins with `start`. Nothing is taken from it."""
        self._deadline = time.monotonic() + self._timeout
        while len(self._buffer) < len(start) and self._fill(_HEADER_BYTES):
            pass
        return self._buffer.startswith(start)

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, as a file does."""
        return self._take(size) if self._buffer else self._receive(size)

    def read_to(self, boundary: str) -> bytes:
        """All that comes before the boundary or the end."""
        self._deadline = time.monotonic() + self._timeout
        with suppress(EOFError):
            if boundary.strip("-"):
                return self._take(self._find(_delimiter(boundary), limits.PICTURE_BYTES).start())
        while self._fill(limits.PICTURE_BYTES):
            pass
        return self._take(len(self._buffer))

    def next_part(self, boundary: str) -> bytes:
        """Return the next part's content. Raises EOFError when the stream ends, even within a part."""
        self._deadline = time.monotonic() + self._timeout
        self._take(self._find(re.compile(rb"\S"), _HEADER_BYTES).start())
        headers = self._take(self._find(_BLANK_LINE, _HEADER_BYTES).end())
        declared = _LENGTH.search(headers)
        if not declared:
            return self._take(self._find(_delimiter(boundary), limits.PICTURE_BYTES).start())
        length = int(declared[1])
        _check_length(length, limits.PICTURE_BYTES)
        while len(self._buffer) < length:
            if not self._fill(length):
                raise EOFError
        return self._take(length)

    def _find(self, pattern: re.Pattern[bytes], limit: int) -> re.Match[bytes]:
        searched = 0
        while not (found := pattern.search(self._buffer, searched)):
            searched = max(len(self._buffer) - 256, 0)  # a match can straddle two chunks
            if not self._fill(limit):
                raise EOFError
        return found

    def _fill(self, limit: int) -> bool:
        _check_length(len(self._buffer), limit)
        if time.monotonic() > self._deadline:
            raise TimeoutError
        chunk = self._receive(_CHUNK_BYTES)
        self._buffer += chunk
        self.has_ended = not chunk
        return not self.has_ended

    def _take(self, length: int) -> bytes:
        taken = bytes(self._buffer[:length])
        del self._buffer[:length]
        return taken


def _delimiter(boundary: str) -> re.Pattern[bytes]:
    """A pattern for the boundary. Cameras declare it with its dashes, without them, or not at all."""
    name = re.escape(boundary.strip("-").encode())
    return re.compile(rb"(?:\r?\n)?--" + (name or rb"[\w-]+\r?\n"))


def _check_length(length: int, limit: int) -> None:
    if length > limit:
        raise Unavailable(f"a part of the answer is larger than the limit of {limits.describe_size(limit)}")


def captures(opening: Opening) -> Captures:
    """Yield the frames of an HTTP stream, or a still that is fetched `fps` times a second."""
    address, config = opening.address, opening.config
    interval = max(1 / config.usual_fps if config.usual_fps else 0, _MIN_POLL_SECONDS)
    try:
        with closing(HttpClient(address, config)) as client:
            due = time.monotonic()
            while (yield from _fetch(client, opening)):
                due = max(due + interval, time.monotonic())
                if opening.pause(due - time.monotonic()):
                    return
    except EOFError:
        return
    except HTTP_ERRORS as error:
        raise explain_error(error, address, config.timeout) from None


def _fetch(client: HttpClient, opening: Opening) -> Generator[Capture, None, bool]:
    """The captures in one answer. Returns True if it was a still, which is to be fetched again."""
    with client.get() as response:
        headers = Message()
        headers["Content-Type"] = response.headers.get("Content-Type", "")
        content_type, boundary = headers.get_content_type(), headers.get_boundary("")
        body = BodyReader(response.raw.read1, opening.config.timeout)
        if content_type.startswith("image/") or body.starts_with(JPEG_START):
            # Some cameras call a lone JPEG multipart, and some leave out the first part's headers.
            content = body.read_to(boundary)
            yield Capture(None, partial(_decode, content))
            if body.has_ended:
                return True
        if content_type.startswith("multipart/"):
            with receive(map(body.next_part, repeat(boundary)), len) as parts:
                for content, arrival in parts:
                    yield Capture(None, partial(_decode, content), arrival)
        if content_type == "text/html":
            host = opening.address.host
            raise Unavailable(f"{host} sent a web page; use the URL of the stream or picture in it")
        # HLS, FLV and the like. Only these need FFmpeg loaded.
        from edgesight.cameras.sources import stream

        if (client.digest_algorithm or "MD5").startswith("MD5"):
            response.close()  # FFmpeg asks for itself, since a playlist or an MP4 takes many requests
            yield from stream.captures(opening)
        else:  # a login that FFmpeg can't make
            yield from stream.captures(opening, body)
        return False


def _decode(content: bytes) -> Picture:
    return JpegPicture(content) if content.startswith(JPEG_START) else decode_still(content)
