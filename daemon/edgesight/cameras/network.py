"""How a network camera is reached: its URL and its login."""

import re
from dataclasses import dataclass, field, replace
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from edgesight.config.schema import CameraConfig
from edgesight.errors import InputError, Unavailable
from edgesight.plumbing.redaction import Secret

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp")
# What follows a bare name, or a dotted name or IPv6 address with a port, is a path even if it holds an @.
_HOST_THEN_PATH = re.compile(r"(?:[\w.-]+|(?:[\w-]+\.[\w.-]+|localhost|\[[\w:]+\])(?::\d+)?)/")
# A login ends at the last @, unless an earlier one is followed by what can only be a host and a path.
_LOGIN_THEN_HOST = re.compile(r"(.*?)@((?:\d+(?:\.\d+){3}(?::\d+)?|[\w-]+\.[\w.-]+:\d{2,5})/.*)")
_URL_PUNCTUATION = "%/:?&=@[]+,;$!*'()~"


class LoginRefused(Unavailable):
    """The camera answered 401 or 403."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the camera refused the login ({status}); check `username` and `password`")


@dataclass(frozen=True)
class Address:
    """Where a network camera is, and how to log in to it."""

    scheme: str
    host: str  # with its port
    path: str = field(repr=False)  # with its query, which can hold a token
    username: str
    passwords: tuple[Secret, ...]  # to try in turn: nothing tells whether "%41" is meant as written or as "A"

    @property
    def url(self) -> str:
        """The URL without the login."""
        return f"{self.scheme}://{self.host}{self.path}"

    @property
    def password(self) -> Secret:
        """The reading of the password to try now."""
        return self.passwords[0]

    @property
    def has_login(self) -> bool:
        return bool(self.username or self.password.reveal())

    @property
    def url_with_login(self) -> str:
        """The URL with the password, which must never be logged."""
        if not self.has_login:
            return self.url
        login = f"{quote(self.username, safe='')}:{quote(self.password.reveal(), safe='')}"
        return f"{self.scheme}://{login}@{self.host}{self.path}"

    def after_refusals(self, count: int) -> Self:
        """With each refusal, the next reading of the password comes first."""
        first = count % len(self.passwords)
        return replace(self, passwords=self.passwords[first:] + self.passwords[:first])


def parse_address(config: CameraConfig) -> Address:
    """The camera's URL, and its login from the URL or from its keys. Raises InputError."""
    scheme, _, rest = config.source.partition("://")
    login, place = _split_login(rest)
    username, _, in_url = login.partition(":")
    readings = [Secret(unquote(in_url)), Secret(in_url)]
    if config.password is not None:
        readings = [config.password, Secret(unquote(config.password.reveal()))]
    if scheme.lower() not in _SCHEMES:
        raise InputError(f"{scheme}:// is not a kind of source; use one of {', '.join(_SCHEMES)}, or a path")
    host = re.split(r"[/?#]", place)[0]
    _check_host(host)
    path = quote(place.removeprefix(host).partition("#")[0], safe=_URL_PUNCTUATION)
    passwords = tuple(dict.fromkeys(readings))
    return Address(scheme.lower(), host, path, config.username or unquote(username), passwords)


def _split_login(rest: str) -> tuple[str, str]:
    if _HOST_THEN_PATH.match(rest):
        return "", rest
    if match := _LOGIN_THEN_HOST.fullmatch(rest):
        return match[1], match[2]
    login, _, place = rest.rpartition("@")
    return login, place


def _check_host(host: str) -> None:
    try:
        parts = urlsplit(f"//{host}")
        valid = bool(parts.hostname) and parts.port != 0 and " " not in host
    except ValueError:
        valid = False
    if not valid:  # not quoted: with its @ left out, a login would be taken for the host
        raise InputError("the URL has no valid host and port; write it as rtsp://host:554/path")
