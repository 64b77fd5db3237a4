import os

import pytest
from hypothesis import settings

from edgesight.folders import cache_folder

pytest_plugins = ["tests.support.broker", "tests.support.daemon", "tests.support.scene"]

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
