"""Programs, ports and waiting."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EDGESIGHT = [sys.executable, "-m", "edgesight"]


def find_tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{ROOT / '.tools/bin'}")


def tool(name):
    """The path of a system program. Skips the test if it isn't installed."""
    return find_tool(name) or pytest.skip(f"{name} is not installed")


def debian_mirror():
    """The address in DEBIAN_MIRROR, or else apt's own. Skips the test if there is neither."""
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror
    listing = [tool("apt-get"), "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()
    return mirrors[0] if mirrors else pytest.skip("apt knows no Debian mirror: name one in DEBIAN_MIRROR")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


def edgesight(*arguments, env=None, **options):
    """Run a command to its end."""
    command = [*EDGESIGHT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)
