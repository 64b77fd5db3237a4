import pytest

from tests.support.browser import chromium
from tests.web.hands import log_in
from tests.web.site import Site


@pytest.fixture
def make_site():
    sites = []

    def make(**web):
        sites.append(Site(**web))
        return sites[-1]

    yield make
    for site in sites:
        site.server.close()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture(scope="module")  # Playwright's event loop would be in the way of other modules' tests
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Opens a URL. Any error in the page's console fails the test, unless it holds one of `expected`."""
    contexts, errors = [], []

    def open_url(url, expected=(), password=None, **options):
        harmless = [expected] if isinstance(expected, str) else [*expected]
        harmless += ["401"] if password else []

        def note(message):
            if message.type in ("error", "warning") and not any(text in message.text for text in harmless):
                errors.append(message.text)

        permissions = ["clipboard-read"] if browser.browser_type.name == "chromium" else None
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url)
        if password:
            log_in(page, password)
        return page

    yield open_url
    seen = list(errors)
    for context in contexts:
        context.close()
    assert seen == []
