"""Who gets an answer: the host name, the origin, the password, and the wait after wrong ones."""

import base64
import hashlib
import hmac
import math
import secrets
import socket
import threading
import time
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

import falcon
from falcon import Request, Response

from edgesight.config.schema import WebConfig, parse_listen

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Edgesight": "1",  # by which the page tells our errors from a proxy's
}
HOME_DOMAINS = ("", ".local", ".lan", ".home.arpa", ".internal")  # nobody can register a name under these
CHALLENGE = 'Basic realm="edgesight", charset="UTF-8"'

FREE_GUESSES = 10
FIRST_WAIT, MAX_WAIT, FORGET_SECONDS = 1.0, 60.0, 3600.0
MAX_ADDRESSES = 1024


class AccessControl:
    """Falcon middleware. It runs before routing, so it covers every path."""

    def __init__(self, config: WebConfig) -> None:
        self._config = config
        self._listed = {host.lower().rstrip(".") for host in config.hosts}
        self._throttle = LoginThrottle()
        # It marks a browser that has logged in, so that guesses from the same address, as behind a proxy,
        # don't lock that browser out. It is no login by itself.
        self._cookie = f"edgesight-{parse_listen(config.listen).port}", secrets.token_urlsafe(16)

    def process_request(self, req: Request, resp: Response) -> None:
        resp.set_headers(HEADERS)
        if not self._is_our_name(_host_name(f"//{req.get_header('Host', default='')}")):
            raise falcon.HTTPForbidden(description="Unknown host name. Add it to `hosts` under [web].")
        if self._is_from_another_site(req):
            raise falcon.HTTPForbidden(description="Other sites may not use this page.")
        if req.path != "/healthz" and self._config.password is not None:
            self._require_login(req, resp)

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
        if req.get_header("Sec-Fetch-Site") in ("cross-site", "same-site"):
            return not (req.path == "/" and req.get_header("Sec-Fetch-Dest") == "document")  # a link
        if origin := req.get_header("Origin"):
            is_own = origin.lower().partition("://")[2] == req.get_header("Host", default="").lower()
            return not (is_own or _host_name(origin) in self._listed)  # a proxy may have replaced Host
        return False

    def _require_login(self, req: Request, resp: Response) -> None:
        name, token = self._cookie
        is_known = any(_is_same(value.encode(), token) for value in req.get_cookie_values(name) or ())
        is_right = self._is_logged_in(req)
        if req.auth:
            client = "known" if is_known else _network_of(req.remote_addr)
            if wait := math.ceil(self._throttle.attempt(client, None if is_right else req.auth)):
                description = f"Too many wrong passwords. Try again in {wait} s."
                raise falcon.HTTPTooManyRequests(description=description, retry_after=wait)
        if not is_right:
            raise falcon.HTTPUnauthorized(description="A password is required.", challenges=[CHALLENGE])
        if not is_known:
            resp.set_cookie(name, token, path="/", secure=False, same_site="Strict")

    def _is_logged_in(self, req: Request) -> bool:
        assert self._config.password is not None
        scheme, _, token = (req.auth or "").partition(" ")
        try:
            username, _, password = base64.b64decode(token).partition(b":")
        except ValueError:
            return False
        knows_password = _is_same(password, self._config.password.reveal())
        knows_name = self._config.username is None or _is_same(username, self._config.username)
        return scheme.lower() == "basic" and knows_password and knows_name


@dataclass
class _Guesses:
    count: int = 0
    latest: float = 0.0
    first_ones: set[int] = field(default_factory=set)  # a client that repeats an old password isn't guessing

    @property
    def next_allowed(self) -> float:
        excess = self.count - FREE_GUESSES
        return self.latest + (min(FIRST_WAIT * 2.0 ** min(excess, 16), MAX_WAIT) if excess >= 0 else 0)


class LoginThrottle:
    """After a client's first wrong passwords, each further one doubles the wait before its next is heard."""

    def __init__(self) -> None:
        self._clients: dict[str, _Guesses] = {}
        self._lock = threading.Lock()

    def attempt(self, client: str, wrong: str | None) -> float:
        """The seconds still to wait, whether the password is right (None) or `wrong`; else 0."""
        now = time.monotonic()
        with self._lock:
            clients = self._clients
            for forgotten in [key for key, each in clients.items() if now - each.latest > FORGET_SECONDS]:
                del clients[forgotten]
            if client not in clients and len(clients) >= MAX_ADDRESSES and client != "known":
                client = "others"
            guesses = clients.get(client, _Guesses())
            if now < guesses.next_allowed:
                return guesses.next_allowed - now
            if wrong is not None and hash(wrong) not in guesses.first_ones:
                if guesses.count < FREE_GUESSES:
                    guesses.first_ones.add(hash(wrong))
                guesses.count, guesses.latest, clients[client] = guesses.count + 1, now, guesses
            return 0.0


def _network_of(address: str) -> str:
    """One IPv6 client can have a whole /64."""
    parsed = ip_address(address.partition("%")[0])
    if parsed.version == 4:
        return str(parsed)
    return str(parsed.ipv4_mapped or ip_network((parsed, 64), strict=False))


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_same(given: bytes, wanted: str) -> bool:
    """Compares digests, so that the time taken tells neither the text nor its length."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted.encode()).digest())
