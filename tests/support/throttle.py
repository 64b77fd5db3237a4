"""A slow board, made of a fast one."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil

PERIOD = 0.01
MAX_CREDIT = 0.02  # seconds of CPU that an idle process may save up


@contextmanager
def throttled(pid, cores):
    """Stops the process whenever it has had more than this share of one core."""
    process, done = psutil.Process(pid), threading.Event()

    def balance():
        return cores * time.monotonic() - sum(process.cpu_times()[:2])

    def govern():
        with suppress(psutil.NoSuchProcess):
            zero = balance()
            while not done.wait(PERIOD):
                zero = max(zero, balance() - MAX_CREDIT)
                (process.suspend if balance() < zero else process.resume)()
            process.resume()

    governor = threading.Thread(target=govern, daemon=True)
    governor.start()
    try:
        yield
    finally:
        done.set()
        governor.join()
