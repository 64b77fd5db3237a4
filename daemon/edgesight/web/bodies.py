"""What the routes share: a request's body, the right to edit, and answers without addresses."""

import re
from typing import Any

import falcon
from falcon import Request

from edgesight.errors import InputError
from edgesight.plumbing.redaction import redact
from edgesight.web.daemon_view import DaemonView

_URL = re.compile(r"\b[a-z][a-z0-9+]*://\S*[^\s.,:;'\")]", re.IGNORECASE)


def can_edit(daemon: DaemonView) -> bool:
    """Whether the page may change anything."""
    return bool((web := daemon.config.web) and web.edit)


def require_edit(daemon: DaemonView) -> None:
    """Refuse the request unless the page may change things."""
    if not can_edit(daemon):
        raise falcon.HTTPForbidden(description="Nothing can be saved without `edit = true` under [web].")


def json_body(req: Request) -> Any:
    """Parse the body. Only JSON is taken, since no browser sends that for another site without asking."""
    if (req.content_type or "").partition(";")[0].strip().lower() != falcon.MEDIA_JSON:
        raise falcon.HTTPUnsupportedMediaType(description=f"Expected {falcon.MEDIA_JSON}.")
    try:
        return req.get_media()
    except RecursionError:
        raise InputError("the request is nested too deeply") from None


def text_fields(req: Request, *keys: str) -> list[str]:
    """The texts under these keys of a JSON body. One that is absent is empty."""
    body = json_body(req)
    values = [body.get(key, "") for key in keys] if isinstance(body, dict) else [None]
    if not all(isinstance(value, str) and value.isprintable() for value in values):
        raise InputError(f"expected {', '.join(keys)} as text")
    return list(map(str, values))


def withhold(text: str) -> str:
    """Remove every URL from a text, as its path can be a secret too."""
    return _URL.sub("(address withheld)", redact(text))
