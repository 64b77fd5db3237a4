"""The browsers that are logged in, across restarts, until they log out or the password changes."""

import hashlib
import hmac
import json
import secrets
import threading
from contextlib import suppress
from pathlib import Path

from edgesight import limits
from edgesight.config.schema import WebConfig
from edgesight.errors import InputError
from edgesight.plumbing.files import read_limited, write_atomically

# The file holds only digests, each of a cookie with the login that it was given for.
FILE_NAME, FORMAT = "logins.json", 1
KEPT_LOGINS = 50


class Logins:
    """The present logins, for any thread. On a disk that fails, they last until the daemon stops."""

    def __init__(self, state_dir: Path) -> None:
        self._path, self._lock = state_dir / FILE_NAME, threading.Lock()
        self._digests: list[str] = []
        with suppress(InputError, ValueError, KeyError, TypeError):
            self._digests = list(map(str, json.loads(read_limited(self._path, limits.MIB))["logins"]))

    def holds(self, token: str, config: WebConfig) -> bool:
        """Whether a cookie is that of a login with the present password."""
        return _digest(token, config) in self._digests

    def add(self, config: WebConfig) -> str:
        """Begin a login, and return its cookie."""
        token = secrets.token_urlsafe(32)
        with self._lock:
            self._save([*self._digests, _digest(token, config)][-KEPT_LOGINS:])
        return token

    def remove(self, token: str, config: WebConfig) -> None:
        """End the login of a cookie."""
        with self._lock:
            self._save([each for each in self._digests if each != _digest(token, config)])

    def clear(self) -> None:
        """End every login, so that none comes back with an earlier password."""
        with self._lock:
            self._save([])

    def _save(self, digests: list[str]) -> None:
        self._digests = digests
        with suppress(OSError), write_atomically(self._path) as file:
            file.write(json.dumps({"format": FORMAT, "logins": digests}).encode())


def _digest(token: str, config: WebConfig) -> str:
    login = json.dumps([config.username, config.password and config.password.reveal()])
    return hmac.new(token.encode(errors="replace"), login.encode(), hashlib.sha256).hexdigest()
