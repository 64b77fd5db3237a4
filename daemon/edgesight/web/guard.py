"""Who may ask: not another site through the user's browser, and nobody without the password."""

import base64
import hashlib
import hmac
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

import falcon
from falcon import Request, Response

from edgesight.config.schema import WebConfig

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
HOME_DOMAINS = ("", ".local", ".lan", ".home.arpa", ".internal")  # nobody can register a name under these
CHALLENGE = 'Basic realm="edgesight", charset="UTF-8"'


class Guard:
    """Falcon middleware. It runs before routing, so it covers every path."""

    def __init__(self, config: WebConfig) -> None:
        self._config = config
        self._listed = {host.lower().rstrip(".") for host in config.hosts}

    def process_request(self, req: Request, resp: Response) -> None:
        resp.set_headers(HEADERS)
        if not self._is_our_name(_host_name(f"//{req.get_header('Host', default='')}")):
            raise falcon.HTTPForbidden(description="Unknown host name. Add it to `hosts` under [web].")
        if self._is_from_another_site(req):
            raise falcon.HTTPForbidden(description="Other sites may not read this page.")
        if req.path != "/healthz" and not self._is_logged_in(req):
            raise falcon.HTTPUnauthorized(description="A password is required.", challenges=[CHALLENGE])

    def _is_our_name(self, name: str) -> bool:
        """DNS rebinding needs a name that a stranger controls, so any IP address is safe."""
        try:
            ip_address(name)
        except ValueError:
            own = socket.gethostname().lower()
            at_home = {own.partition(".")[0] + domain for domain in HOME_DOMAINS}
            return name in {"localhost", own, *at_home, *self._listed}
        return True

    def _is_from_another_site(self, req: Request) -> bool:
        if origin := req.get_header("Origin"):
            is_own = origin.lower().partition("://")[2] == req.get_header("Host", default="").lower()
            return not (is_own or _host_name(origin) in self._listed)  # a proxy may have replaced Host
        follows_link = req.path == "/" and req.get_header("Sec-Fetch-Dest") == "document"
        return req.get_header("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_link

    def _is_logged_in(self, req: Request) -> bool:
        if self._config.password is None:
            return True
        scheme, _, token = (req.auth or "").partition(" ")
        try:
            username, _, password = base64.b64decode(token).partition(b":")
        except ValueError:
            return False
        knows_password = _is_same(password, self._config.password.reveal())
        knows_name = self._config.username is None or _is_same(username, self._config.username)
        return scheme.lower() == "basic" and knows_password and knows_name


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_same(given: bytes, wanted: str) -> bool:
    """Compares digests, so that the time taken tells neither the text nor its length."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted.encode()).digest())
