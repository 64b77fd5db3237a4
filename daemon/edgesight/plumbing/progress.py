"""Progress bars, and lines that are printed above them."""

import threading

from tqdm import tqdm  # noqa: TID251


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """tqdm with a thread lock.

    From Python 3.14 its default lock starts a helper process, which warns of a leak after `exit_at_once`.
    """


ProgressBar.set_lock(threading.RLock())
