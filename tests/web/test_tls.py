"""The page by TLS."""

import socket
import ssl

import pytest
import requests

from edgesight.config.loading import config_from_table
from edgesight.errors import BadKey
from edgesight.plumbing.redaction import Secret
from edgesight.service.preflight import check_files
from edgesight.web import access
from edgesight.web.tls import OWN_CERTIFICATE
from tests.support.certificates import self_signed
from tests.support.system import tool
from tests.web.site import CAT, result, unpack

PASSWORD = "open sesame"


@pytest.fixture(autouse=True)
def _needs_openssl():
    tool("openssl")


def own_certificate(site):
    return str(site.config.device.state_dir / OWN_CERTIFICATE)


def shown_certificate(site):
    return ssl.get_server_certificate(("127.0.0.1", site.port), timeout=30)


@pytest.mark.parametrize(
    ("web", "expected"),
    [
        ({}, False),
        ({"listen": "[::1]:80"}, False),
        ({"listen": "0.0.0.0:80"}, True),
        ({"listen": "192.0.2.7:80"}, True),
        ({"listen": "0.0.0.0:80", "tls": False}, False),
        ({"cert_file": "page.pem"}, True),
    ],
)
def test_it_is_the_default_off_loopback_or_with_a_certificate(web, expected, tmp_path):
    assert config_from_table({"web": web | {"password": PASSWORD}}, tmp_path).web.has_tls == expected


def test_the_board_makes_a_certificate_once_and_the_port_is_free_after_a_stop(make_site):
    site = make_site(tls=True)
    site.show(result=result(detections=(CAT,)))
    with requests.Session() as session:
        live = session.get(f"{site.url}api/live?camera=porch&viewer=ann", verify=own_certificate(site))
        assert unpack(live)[1].startswith(b"\xff\xd8")
        first = shown_certificate(site)
        site.server.close()  # with a connection open
    site.start()
    assert (site.server.stats().listening, shown_certificate(site)) == (True, first)


def test_a_damaged_certificate_of_its_own_is_made_again(make_site):
    site = make_site(tls=True)
    site.server.close()
    (site.config.device.state_dir / OWN_CERTIFICATE).write_text("cut sh")
    site.start()
    assert site.ask("healthz", verify=own_certificate(site)).text == "ok\n"


def test_a_given_certificate_is_used_and_a_reload_takes_its_renewal(make_site, tmp_path):
    def renew():
        return self_signed(tmp_path, "page", "/CN=shed", "subjectAltName=IP:127.0.0.1")

    certificate = renew()
    site = make_site(tls=True, cert_file=certificate, key_file=tmp_path / "page.key")
    assert site.ask("healthz", verify=str(certificate)).ok
    renew()
    site.server.configure(site.config)
    assert shown_certificate(site) == certificate.read_text()


@pytest.mark.parametrize(
    ("web", "words"),
    [
        ({"cert_file": "absent.crt"}, "No such file"),
        ({"cert_file": "page.crt"}, "no certificate with its key"),
        ({"cert_file": "page.crt", "key_file": "other.key"}, "no certificate with its key"),
        ({"key_file": "page.key"}, "required with key_file"),
        ({"cert_file": "page.crt", "key_file": "page.key", "tls": False}, "no use with tls = false"),
    ],
)
def test_a_certificate_that_cannot_serve_is_refused_with_the_config(web, words, tmp_path):
    for name in ("page", "other"):
        self_signed(tmp_path, name, "/CN=shed")
    with pytest.raises(BadKey, match=words) as refusal:
        config_from_table({"web": web}, tmp_path, None, check_files)
    assert refusal.value.key == "web.cert_file"


def test_plain_http_leads_there_and_gives_nothing_else(make_site):
    site = make_site(tls=True)
    answer = requests.get(f"http://127.0.0.1:{site.port}/api/state?a=1", allow_redirects=False, timeout=30)
    assert (answer.status_code, answer.content) == (307, b"")
    assert answer.headers["Location"] == f"{site.url}api/state?a=1"


@pytest.mark.slow
def test_clients_that_give_up_at_any_point_leave_room_for_the_next(make_site):
    site = make_site(tls=True, max_viewers=1)
    address, context = ("127.0.0.1", site.port), ssl.create_default_context(cafile=own_certificate(site))
    for _ in range(30):  # more than it has room for at once
        for words in (b"", b"\x16\x03\x01", b"\x16 no handshake", b"no request\r\n\r\n"):
            with socket.create_connection(address, 30) as client:
                client.sendall(words)
        for words in (b"GET / HT", b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n"):
            with context.wrap_socket(socket.create_connection(address, 30), server_hostname="localhost") as s:
                s.sendall(words)
    with pytest.raises(requests.exceptions.SSLError):  # as a browser does, until it is told to trust it
        site.ask("healthz")
    assert site.ask("healthz", verify=own_certificate(site)).text == "ok\n"


def test_the_login_cookie_is_for_tls_alone(make_site):
    site = make_site(tls=True, password=Secret(PASSWORD))
    options = {"verify": own_certificate(site), "allow_redirects": False}
    origin = {"Origin": site.url.rstrip("/")}
    answer = site.ask("", "POST", data={"password": PASSWORD}, headers=origin, **options)
    [cookie] = (each for each in answer.cookies if "login" in each.name)
    assert (cookie.secure, cookie.has_nonstandard_attr("HttpOnly")) == (True, True)
    assert site.ask("api/state", cookies=answer.cookies, **options).ok


def test_wrong_passwords_slow_only_the_address_that_they_came_from(make_site, monkeypatch):
    monkeypatch.setattr(access, "FIRST_WAIT", 60)
    site = make_site(tls=True, password=Secret(PASSWORD))
    trusting = {"verify": own_certificate(site)}
    with requests.Session() as other:
        other.get_adapter(site.url).init_poolmanager(1, 1, source_address=("127.0.0.2", 0))
        answers = [other.get(site.url, auth=("", f"typo {n}"), **trusting).status_code for n in range(11)]
    assert (answers[-1], site.ask("", auth=("", PASSWORD), **trusting).status_code) == (429, 200)
