"""Format 1 becomes format 2, wherever that is cut short."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgesight.config.schema import DeviceConfig
from edgesight.store.database import FORMAT
from edgesight.store.outbox import Outbox
from tests.support.plugins import compile_c
from tests.support.state_file import query, write_format_1

# Each try gets a copy of the file, and is killed one change later than the last, until one gets through.
KILLED_AT_EACH_CHANGE = """
import ctypes, itertools, os, pathlib, shutil, sys
from edgesight.config.schema import DeviceConfig
from edgesight.store.outbox import Outbox

original = pathlib.Path(sys.argv[1])
for changes in itertools.count(1):
    folder = shutil.copytree(original, original.with_name(f"try-{changes}"))
    if not os.fork():
        ctypes.c_int.in_dll(ctypes.CDLL(None), "changes_until_kill").value = changes
        Outbox(DeviceConfig(name="shed", state_dir=folder), 1000).close()
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def contents(folder):
    with closing(Outbox(DeviceConfig(name="shed", state_dir=folder), 1000)) as outbox:
        return outbox.state, outbox.events_after(0, 100), outbox.stats()


@pytest.mark.slow
def test_a_kill_at_any_point_loses_nothing(tmp_path):
    (original := tmp_path / "original").mkdir()
    write_format_1(original / "shed.sqlite3")
    library = compile_c(Path(__file__).with_name("kill.c"), tmp_path / "libkill.so")
    command = [sys.executable, "-c", KILLED_AT_EACH_CHANGE, original]
    subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(library)}, check=True)

    _, events, stats = expected = contents(original)
    assert (len(events), stats.dropped, stats.problem) == (2, 3, None)
    tries = list(tmp_path.glob("try-*"))
    print(f"{len(tries)} points")
    assert len(tries) > 20
    for folder in tries:
        assert contents(folder) == expected, folder.name
        assert query(folder / "shed.sqlite3", "PRAGMA user_version") == [(FORMAT,)]
        assert contents(folder) == expected, folder.name
