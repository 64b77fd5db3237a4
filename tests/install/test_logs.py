import logging
import os
import sys

import pytest

from edgesight.plumbing.redaction import Secret
from edgesight.service import logs

DAY = 86_400


def record(message, *arguments, at=0.0):
    fields = {"name": "edgesight.test", "levelno": logging.WARNING, "msg": message, "args": arguments}
    return logging.makeLogRecord(fields | {"created": at})


def shown(records):
    limiter, formatter = logs.RepeatLimiter(), logs.RedactingFormatter()
    return [formatter.format(each) for each in records if limiter.filter(each)]


def test_a_day_of_retries_is_a_line_every_ten_minutes():
    lines = shown(record("%s is offline (try %d)", "porch", n, at=n) for n in range(0, DAY, 5))
    assert len(lines) == pytest.approx(logs.FREE_REPEATS + DAY / logs.SECONDS_PER_REPEAT, abs=1)
    assert lines[0] == "porch is offline (try 0)"
    assert "(and 119 more like it)" in "".join(lines)


def test_one_cameras_repeats_dont_hide_anothers_line():
    lines = shown(record("%s is offline", camera) for camera in ["cam1"] * 100 + ["cam2"])
    assert lines == ["cam1 is offline"] * logs.FREE_REPEATS + ["cam2 is offline"]


def test_a_quiet_spell_restores_the_allowance_and_no_more():
    assert len(shown(record("lost", at=at) for at in [0] * 50 + [DAY] * 50)) == 2 * logs.FREE_REPEATS


def test_setting_the_clock_back_silences_nothing():
    assert len(shown([record("lost", at=DAY), record("lost", at=0)])) == 2


def test_only_so_many_messages_are_remembered():
    others = [record(f"message {n}") for n in range(logs.REMEMBERED_MESSAGES)]
    assert shown([*(record("first") for _ in range(50)), *others, record("first")])[-1] == "first"


@pytest.fixture
def journal(monkeypatch):
    """What would be sent to journald. The checks in tests/boards read a real one."""
    entries = []
    module = pytest.importorskip("systemd.journal")
    monkeypatch.setattr(module, "send", lambda message, **fields: entries.append((message, fields)))
    monkeypatch.setattr(logging.root, "handlers", [])
    yield entries
    logging.getLogger("edgesight").setLevel(logging.NOTSET)


def test_the_journal_gets_fields_and_no_secret(journal, monkeypatch):
    stream = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{stream.st_dev}:{stream.st_ino}")
    logs.start_logging()
    logging.getLogger("edgesight.mqtt").warning("refused: %s", Secret("kept-from-the-journal").reveal())

    [(message, fields)] = journal
    assert (message, fields["PRIORITY"], fields["LOGGER"]) == ("refused: ***", 4, "edgesight.mqtt")
    assert "kept-from-the-journal" not in repr(fields)


def test_an_inherited_journal_variable_leaves_logs_on_standard_error(journal, monkeypatch, capfd):
    monkeypatch.setenv("JOURNAL_STREAM", "1:2")
    logs.start_logging()
    logging.getLogger("edgesight").info("hello")
    assert "hello" in capfd.readouterr().err
    assert not journal
