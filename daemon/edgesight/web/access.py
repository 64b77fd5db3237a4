"""Who gets an answer: the host name, the origin, the password, and the wait after wrong ones."""

import base64
import hashlib
import hmac
import math
import secrets
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit

import falcon
from falcon import Request, Response

from edgesight import limits
from edgesight.config.schema import WebConfig, parse_listen
from edgesight.device.commands import Commands, SetPassword
from edgesight.errors import InputError
from edgesight.plumbing.redaction import Secret
from edgesight.web.bodies import text_fields
from edgesight.web.logins import Logins

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Edgesight": "1",  # lets the page tell our errors from a proxy's
}
HOME_DOMAINS = ("", ".local", ".lan", ".home.arpa", ".internal")  # nobody can register a name under these
CHALLENGE = 'Basic realm="edgesight", charset="UTF-8"'

OPEN_PATHS = ("/healthz", "/static/logo.svg", "/static/css/theme.css")
LOGIN_FORM = Path(__file__).with_name("login.html")
LOGIN_SECONDS = 400 * 86_400  # the most that browsers allow

FREE_GUESSES = 10
FIRST_WAIT, MAX_WAIT, FORGET_SECONDS = 1.0, 60.0, 3600.0
MAX_ADDRESSES = 1024


class AccessControl:
    """Falcon middleware, which runs before routing and so covers every path, and the routes of the login."""

    def __init__(self, config: WebConfig, state_dir: Path, commands: Commands) -> None:
        self._config, self._commands = config, commands
        self._listed = {host.lower().rstrip(".") for host in config.hosts}
        self._throttle, self._logins = LoginThrottle(), Logins(state_dir)
        self._login_cookie = f"edgesight-login-{parse_listen(config.listen).port}"
        # Marks a browser that has logged in before, so that guesses from the same address, as behind a
        # proxy, don't lock it out. This cookie grants no access.
        self._known_cookie = f"edgesight-{parse_listen(config.listen).port}", secrets.token_urlsafe(16)

    def configure(self, config: WebConfig) -> None:
        """Take on new [web] keys. A new name or password logs every browser out."""
        before, self._config = self._config, config
        if (before.username, before.password) != (config.username, config.password):
            self._logins.clear()

    def process_request(self, req: Request, resp: Response) -> None:
        resp.set_headers(HEADERS)
        if not self._is_our_name(_host_name(f"//{req.get_header('Host', default='')}")):
            raise falcon.HTTPForbidden(description="Unknown host name. Add it to `hosts` under [web].")
        if self._is_from_another_site(req):
            raise falcon.HTTPForbidden(description="Other sites may not use this page.")
        if req.path in OPEN_PATHS or (req.method, req.path) == ("POST", "/") or self._config.password is None:
            return
        tokens = req.get_cookie_values(self._login_cookie) or ()
        if any(self._logins.holds(token, self._config) for token in tokens):
            return
        if req.auth and self._attempt(req, resp, *_basic_login(req.auth)):
            return
        if not (req.user_agent or "").startswith("Mozilla/"):
            raise falcon.HTTPUnauthorized(description="A password is required.", challenges=[CHALLENGE])
        if req.path != "/":  # with a challenge, a browser would open a dialog of its own
            raise falcon.HTTPUnauthorized(description="A password is required.")
        self._show_form(resp, "")

    def on_post_login(self, req: Request, resp: Response) -> None:
        form = req.get_media() if (req.content_type or "").startswith(falcon.MEDIA_URLENCODED) else {}
        username, password = (
            str(form.get(key, "")).encode(errors="replace") for key in ("username", "password")
        )
        try:
            if self._config.password is not None and not self._attempt(req, resp, username, password):
                return self._show_form(resp, "That is not the right password.")
        except falcon.HTTPTooManyRequests as error:
            return self._show_form(resp, error.description or "", falcon.HTTP_TOO_MANY_REQUESTS)
        self._log_in(req, resp)
        resp.status, resp.location = falcon.HTTP_SEE_OTHER, "./"
        return None

    def on_post_logout(self, req: Request, resp: Response) -> None:
        for token in req.get_cookie_values(self._login_cookie) or ():
            self._logins.remove(token, self._config)
        resp.unset_cookie(self._login_cookie, path="/")
        resp.media = {}

    def on_post_password(self, req: Request, resp: Response) -> None:
        """Set a new password. This browser stays logged in, and no other does."""
        old, new = text_fields(req, "old", "new")
        if not (self._config.edit and self._config.password):
            raise falcon.HTTPForbidden(description="The password can be set only in the config.")
        if not self._attempt(req, resp, (self._config.username or "").encode(), old.encode()):
            raise InputError("the present password is not right")
        if len(new) < limits.PASSWORD_LENGTH:
            raise InputError(f"a password has at least {limits.PASSWORD_LENGTH} characters")
        self._commands.run(SetPassword(Secret(new)))
        self._log_in(req, resp)
        resp.media = {}

    def _log_in(self, req: Request, resp: Response) -> None:
        token, is_secure = self._logins.add(self._config), req.scheme == "https"
        # Lax, so that a link from Home Assistant opens the page. Other sites' requests are refused anyway.
        resp.set_cookie(
            self._login_cookie, token, max_age=LOGIN_SECONDS, path="/", secure=is_secure, same_site="Lax"
        )

    def _show_form(self, resp: Response, refusal: str, status: str = falcon.HTTP_UNAUTHORIZED) -> None:
        name = "" if self._config.username else " hidden"
        resp.text = LOGIN_FORM.read_text("utf-8").replace("{refusal}", refusal).replace(" data-name", name)
        resp.status, resp.content_type, resp.complete = status, falcon.MEDIA_HTML, True

    def _is_our_name(self, name: str) -> bool:
        """Whether a Host is ours. Any IP address is, since DNS rebinding needs a stranger's name."""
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

    def _attempt(self, req: Request, resp: Response, username: bytes, password: bytes) -> bool:
        """Whether a login is right. Raises HTTPTooManyRequests while its client must wait."""
        config, (name, token) = self._config, self._known_cookie
        assert config.password is not None
        knows_name = config.username is None or _is_same(username, config.username)
        is_right = _is_same(password, config.password.reveal()) and knows_name
        is_known = any(_is_same(value.encode(), token) for value in req.get_cookie_values(name) or ())
        client = "known" if is_known else _network_of(req.remote_addr)
        wrong = None if is_right else repr((username, password))
        if wait := math.ceil(self._throttle.attempt(client, wrong)):
            description = f"Too many wrong passwords. Try again in {wait} s."
            raise falcon.HTTPTooManyRequests(description=description, retry_after=wait)
        if is_right and not is_known:
            resp.set_cookie(name, token, path="/", secure=False, same_site="Strict")
        return is_right


def _basic_login(header: str) -> tuple[bytes, bytes]:
    scheme, _, token = header.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(token).partition(b":")[::2]
    return b"", b""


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
    """The address, or for IPv6 its /64, all of which one client can have."""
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
