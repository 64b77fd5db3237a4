"""Logging to the journal or to standard error, with secrets removed and repeats held back."""

import logging
import os
import sys
import syslog
import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from numbers import Number

from edgesight.plumbing.redaction import redact
from edgesight.plumbing.token_bucket import TokenBucket

FREE_REPEATS = 10
SECONDS_PER_REPEAT = 600  # once the free ones are spent
REMEMBERED_MESSAGES = 256  # past this, the least recently seen is forgotten

_PRIORITIES = {
    logging.DEBUG: syslog.LOG_DEBUG,
    logging.INFO: syslog.LOG_INFO,
    logging.WARNING: syslog.LOG_WARNING,
    logging.ERROR: syslog.LOG_ERR,
    logging.CRITICAL: syslog.LOG_CRIT,
}


class RedactingFormatter(logging.Formatter):
    """Masks secrets, and says how many repeats were held back."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        held_back = getattr(record, "held_back", 0)
        return super().formatMessage(record) + (f" (and {held_back} more like it)" if held_back else "")

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))


@dataclass
class _Repeats:
    """How often one message may still be logged, and how often it was not."""

    bucket: TokenBucket = field(default_factory=lambda: TokenBucket(FREE_REPEATS, 1 / SECONDS_PER_REPEAT))
    held_back: int = 0


class RepeatLimiter(logging.Filter):
    """Keeps a week's outage from wearing out an SD card. Lines that differ only in numbers are repeats."""

    def __init__(self) -> None:
        super().__init__()
        self._repeats: OrderedDict[tuple[str, ...], _Repeats] = OrderedDict()
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        words = (str(argument) for argument in record.args or () if not isinstance(argument, Number))
        key = (record.name, str(record.msg), *words)
        with self._lock:
            repeats = self._repeats[key] = self._repeats.pop(key, _Repeats())
            if len(self._repeats) > REMEMBERED_MESSAGES:
                self._repeats.popitem(last=False)
            if not repeats.bucket.has_token(record.created):
                repeats.held_back += 1
                return False
            repeats.bucket.take()
            record.held_back, repeats.held_back = repeats.held_back, 0
        return True


class JournalHandler(logging.Handler):
    """Sends records to the journal. systemd-python's handler would add their raw arguments, with secrets."""

    def __init__(self) -> None:
        from systemd import journal

        super().__init__()
        self._send = journal.send
        self.setFormatter(RedactingFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(
                self.format(record),
                PRIORITY=_PRIORITIES.get(record.levelno, syslog.LOG_NOTICE),
                SYSLOG_IDENTIFIER="edgesight",
                LOGGER=record.name,
                THREAD_NAME=record.threadName,
                CODE_FILE=record.pathname,
                CODE_LINE=record.lineno,
                CODE_FUNC=record.funcName,
            )
        except Exception:
            self.handleError(record)


def start_logging(*, verbose: bool = False) -> None:
    """Log to the journal under systemd, and otherwise to standard error."""
    handler = _journal_handler() or _stream_handler()
    if not verbose:
        handler.addFilter(RepeatLimiter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("edgesight").setLevel(logging.DEBUG if verbose else logging.INFO)


def _stream_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    return handler


def _journal_handler() -> logging.Handler | None:
    # A shell under a desktop inherits the variable too, so see that it describes our own standard error.
    if not (stream := os.environ.get("JOURNAL_STREAM")):
        return None
    ours = os.fstat(sys.stderr.fileno())
    try:
        return JournalHandler() if stream == f"{ours.st_dev}:{ours.st_ino}" else None
    except ImportError:
        return None  # standard error still reaches the journal, as plain lines
