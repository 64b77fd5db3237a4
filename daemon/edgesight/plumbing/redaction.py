"""Keeps passwords out of logs, topics and pages."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

MASK = "***"
_MIN_SECRET_LENGTH = 4  # masking every "1" in a log would make it unreadable, and give the secret away
_URL_USER = re.compile(r"(?<=://)\S*@")
_URL_PARAMETER = re.compile(
    r"(?i)([?&;_/][a-z_]*(?:pass(?:word|wd|phrase)?|pwd|pas|token|key|secret|auth)=)[^&\s'\"]+"
)
_ADDRESS = re.compile(
    r"""(?isx)
      [:;].*@ | @\d+(\.\d+){3}                      # a login
    | :/ | ^\W*(rtsp|rtmp|http)s?\s*([:;\\]|//)     # a scheme
    | ^\d+(\.\d+){3}[:/] | ^[\w-]+(\.[\w-]+)+:\d+/  # a host
    """
)
_known: tuple[str, ...] = ()


class Secret:
    """A password that prints as stars. Once made, `redact` removes it from any text, escaped or not."""

    def __init__(self, value: str) -> None:
        global _known
        self._value = value
        forms = {*_known, value, quote(value, safe=""), unquote(value)}
        _known = tuple(sorted((f for f in forms if len(f) >= _MIN_SECRET_LENGTH), key=len, reverse=True))

    def reveal(self) -> str:
        """The password itself."""
        return self._value

    def __repr__(self) -> str:
        return MASK

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other._value == self._value

    def __hash__(self) -> int:
        return hash(self._value)


def is_address(text: str, folder: Path = Path()) -> bool:
    """Whether text that should be a path is a URL, or what a slip has left of one.

    Refuse such text without quoting it: `redact` can find a password only in a well-formed URL.
    """
    if text.startswith("/dev/") or not (_ADDRESS.search(text) or _URL_PARAMETER.search(text)):
        return False
    return not os.path.lexists(folder / text)


def redact(text: str) -> str:
    """The text with known secrets, URL logins and token parameters masked."""
    for secret in _known:
        text = text.replace(secret, MASK)
    return _URL_PARAMETER.sub(rf"\1{MASK}", _URL_USER.sub(f"{MASK}@", text))
