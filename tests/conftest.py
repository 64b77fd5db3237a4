import os
import re
import time
from collections import Counter

import pytest
from hypothesis import settings

from edgesight.plumbing.files import cache_folder

pytest_plugins = [
    "tests.support.broker",
    "tests.support.daemon",
    "tests.support.scene",
    "tests.mqtt.device",
    "tests.teaching.doors",
]

NOT_INSTALLED = re.compile(r"(\S+) is not installed$|could not import '(\w+)")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests share the user's downloads, and nothing else of theirs."""
    downloads = cache_folder() / "downloads"
    downloads.mkdir(parents=True, exist_ok=True)
    cache = tmp_path_factory.mktemp("cache")
    (cache / "downloads").symlink_to(downloads)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CACHE_DIRECTORY", str(cache))
        patch.setenv("STATE_DIRECTORY", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("EDGESIGHT_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"EDGESIGHT_NO_SKIPS is set. {report.longrepr[-1]}"
    return report


def pytest_terminal_summary(terminalreporter):
    """A line for each kind of skip, where pytest's `-rs` would give one for each test."""
    reasons = [
        report.longrepr[-1].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", [])
    ]
    if reasons:
        terminalreporter.section("skipped (-rs lists each)")
        for line in summarise_skips(reasons):
            terminalreporter.line(line)


def summarise_skips(reasons):
    absent = {reason: match[1] or match[2] for reason in reasons if (match := NOT_INSTALLED.match(reason))}

    def kind(reason):
        if "can't download" in reason or "EDGESIGHT_MIRROR" in reason:
            return "need a model, picture or clip that can't be downloaded; see EDGESIGHT_MIRROR"
        if reason in absent:
            return (
                f"need what isn't installed: {', '.join(sorted(set(absent.values())))}; .ci/run installs it"
            )
        return reason.splitlines()[0][:100]

    return [f"{count:5} {text}" for text, count in Counter(map(kind, reasons)).most_common()]


@pytest.fixture
def in_zone(monkeypatch):
    """A function that sets the local time zone for the rest of the test."""

    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()
