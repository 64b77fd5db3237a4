"""The login form, and what is left without it."""

import re
from dataclasses import replace

import pytest
from falcon.inspect import inspect_routes

from edgesight.config.loading import load_config
from edgesight.plumbing.redaction import Secret
from edgesight.web import access
from edgesight.web.logins import FILE_NAME
from tests.support.system import edgesight

PASSWORD = "sésame: open"
BROWSER = {"User-Agent": "Mozilla/5.0"}


@pytest.fixture
def site(make_site):
    return make_site(password=Secret(PASSWORD), edit=True)


def log_in(site, password=PASSWORD, **fields):
    return site.ask("", "POST", data={"password": password, **fields}, allow_redirects=False)


def is_in(site, login):
    return site.ask("api/state", cookies=login.cookies, headers=BROWSER).ok


def routes_of(site):
    """Each path and method in the application's own table, so that no new one is missed."""
    return [
        (re.sub(r"\{.*?\}", "1", route.path)[1:], each.method)
        for route in inspect_routes(site.server._app)
        for each in route.methods
        if not each.internal
    ]


@pytest.mark.slow
def test_without_a_login_only_the_form_and_the_health_check_answer(site):
    ended = log_in(site).cookies
    site.ask("api/logout", "POST", cookies=ended)
    routes = [*routes_of(site), ("static/js/app.js", "GET"), ("static/css/theme.css/../../index.html", "GET")]
    assert {("api/setup/backup", "GET"), ("api/password", "POST")} < set(routes)
    for options in ({}, {"headers": BROWSER}, {"headers": BROWSER, "cookies": ended}):
        answers = {route: site.ask(*route, allow_redirects=False, **options) for route in routes}
        assert {route: each.status_code for route, each in answers.items() if each.status_code != 401} == {
            ("healthz", "GET"): 200,
            ("healthz", "HEAD"): 200,
        }
        for (path, _), answer in answers.items():
            is_form = path == "" and "<form" in answer.text
            assert is_form or answer.text in ("A password is required.\n", "ok\n", ""), path


def test_without_edit_no_route_changes_or_tries_anything(make_site):
    site = make_site(password=Secret(PASSWORD))
    harmless = ("", "api/logout", "api/outline")
    for path, method in routes_of(site):
        if (method == "POST" and path not in harmless) or path.startswith("api/setup"):
            assert site.ask(path, method, auth=(b"", PASSWORD.encode())).status_code == 403, path


def test_a_browser_gets_the_form_and_its_files_and_no_dialog(site):
    form = site.ask("", headers=BROWSER)
    assert "WWW-Authenticate" not in {**form.headers, **site.ask("api/state", headers=BROWSER).headers}
    files = set(re.findall(r'(?:href|src)="(static/.*?)"', form.text))
    assert {site.ask(path, headers=BROWSER).status_code for path in files} == {200}
    wrong = log_in(site, "a slip")
    assert (wrong.status_code, "not the right password" in wrong.text, list(wrong.cookies)) == (401, True, [])


def test_a_login_outlasts_a_restart_and_a_logout_ends_only_its_own(site):
    phone, desk = log_in(site), log_in(site)
    assert (phone.status_code, phone.headers["Location"]) == (303, "./")
    assert site.ask("api/logout", "POST", cookies=phone.cookies).ok
    site.server.close()
    site.start()
    assert [is_in(site, each) for each in (phone, desk)] == [False, True]
    stored = (site.config.device.state_dir / FILE_NAME).read_text()
    assert not any(cookie.value in stored for cookie in desk.cookies)


def test_a_password_that_changed_while_it_was_stopped_ends_a_login(site):
    login = log_in(site)
    site.server.close()
    site.config = replace(site.config, web=replace(site.config.web, password=Secret("another one")))
    site.start()
    assert not is_in(site, login)


@pytest.mark.parametrize("content", ["", "[]", '{"logins": 5}', "\0" * 9])
def test_a_damaged_list_of_logins_only_asks_for_the_password_again(site, content):
    login = log_in(site)
    site.server.close()
    (site.config.device.state_dir / FILE_NAME).write_text(content)
    site.start()
    assert [is_in(site, each) for each in (login, log_in(site))] == [False, True]


def test_the_form_asks_for_a_configured_user_name(make_site):
    site = make_site(username="ann", password=Secret(PASSWORD))
    assert [log_in(site, username=name).status_code for name in ("bob", "ann")] == [401, 303]


def test_the_form_is_slowed_as_basic_is(site, monkeypatch):
    monkeypatch.setattr(access, "FIRST_WAIT", 60)
    assert [log_in(site, f"typo {number}").status_code for number in range(11)] == [401] * 10 + [429]
    refusal = log_in(site)
    assert (refusal.status_code, "Try again in" in refusal.text, "<form" in refusal.text) == (429, True, True)


@pytest.mark.parametrize("table", ['[web]\npassword = "lost"', '[Web]\nPassword_File = "absent"', "[web]"])
def test_the_password_command_replaces_whatever_was_there_and_keeps_the_rest(table, tmp_path):
    (path := tmp_path / "edgesight.toml").write_text(f"# The shed\n{table}\n")
    printed = edgesight("password", "-c", path).stdout.split()[-1]
    assert (load_config(path).web.password.reveal(), "# The shed" in path.read_text()) == (printed, True)


def test_the_password_command_opens_no_page_that_was_not_there(tmp_path):
    (path := tmp_path / "edgesight.toml").write_text("[history]\n")
    refusal = edgesight("password", "-c", path)
    assert (refusal.returncode, "no [web] table" in refusal.stderr, path.read_text()) == (
        2,
        True,
        "[history]\n",
    )
