"""Requests to an HTTP camera: its login, its certificate, and its failures in words."""

import re
import ssl
import warnings
from collections.abc import Callable
from http.client import HTTPException
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from edgesight.cameras.address import Address, LoginRefused
from edgesight.cameras.certificates import CertificateRefused, check_certificate, must_verify
from edgesight.config.schema import CameraConfig
from edgesight.errors import Unavailable
from edgesight.tls import client_context

HTTP_ERRORS = (OSError, HTTPException, urllib3.exceptions.HTTPError)  # requests' own are OSErrors

_BETWEEN_CHALLENGES = re.compile(r"(?i),\s*(?=[\w-]+ +[\w-]+=)")
_ALGORITHM = re.compile(r'(?i)\balgorithm="?([\w-]+)')
_DIGEST_ALGORITHMS = ("MD5", "MD5-SESS", "SHA-256", "SHA-512", "SHA")  # those that requests knows

# It would come with every picture from a camera that has `verify = false`.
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
        """That of the Digest login, if there was one."""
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
        self._session.close()

    def _request(self) -> requests.Response:
        self.close()  # a camera may be closing the connection that requests would use again
        return self._session.get(self._address.url, stream=True, timeout=self._timeout)


def explain_error(error: BaseException, address: Address, timeout: float) -> Unavailable:
    """One of `HTTP_ERRORS`, by its first cause. Their own texts repeat the URL."""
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
    """requests would answer any host that it is redirected to, and merge several challenges into one."""

    def __init__(self, address: Address, session: requests.Session) -> None:
        super().__init__(address.username, address.password.reveal())
        self.algorithm: str | None = None
        self._url = address.url
        self._is_other_host: Callable[[str, str], bool] = session.should_strip_auth

    def handle_401(self, r: requests.Response, **kwargs: Any) -> requests.Response:
        digests = {each: _algorithm_of(each) for each in self._challenges(r, "digest")}
        if not digests:
            return r
        r.close()  # or its body would be read, however long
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
        """Not once a Digest login has been tried: that would be a second failed login."""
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

    def send(self, *args: Any, **kwargs: Any) -> requests.Response:
        if "ssl_context" not in self.poolmanager.connection_pool_kw:  # plain HTTP never pays for the CAs
            address, config = self._address, self._config
            pinned = config.ca_file and address.scheme == "https" and check_certificate(address, config)
            context = client_context(config.ca_file)
            context.check_hostname = not pinned
            fingerprint = pinned.fingerprint if pinned else None
            self.init_poolmanager(1, 1, ssl_context=context, assert_fingerprint=fingerprint)
        return super().send(*args, **kwargs)

    def cert_verify(self, conn: Any, url: str, verify: object, cert: object) -> None:
        """This is where requests would add its bundle."""


def _algorithm_of(challenge: str) -> str:
    return named[1].upper() if (named := _ALGORITHM.search(challenge)) else "MD5"


def _skip_redirects_body(response: requests.Response, **_: Any) -> None:
    if response.is_redirect:
        response.close()
