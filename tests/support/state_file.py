"""Looks into a state file, which a running daemon holds locked."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from tests.support.system import wait_for

FORMAT_1 = Path(__file__).parents[1] / "mqtt" / "format-1.sql"


def write_format_1(path):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(FORMAT_1.read_text())


def query(path, statement):
    """The rows that a copy gives. One that was torn by a write is made again."""

    def attempt():
        with tempfile.TemporaryDirectory() as folder, suppress(sqlite3.DatabaseError):
            before = path.stat().st_mtime_ns
            shutil.copy(path, f"{folder}/copy")
            with suppress(FileNotFoundError):
                shutil.copy(f"{path}-wal", f"{folder}/copy-wal")
            if path.stat().st_mtime_ns == before:
                with closing(sqlite3.connect(f"{folder}/copy")) as database:
                    return [database.execute(statement).fetchall()]
        return None

    return wait_for(attempt)[0]
