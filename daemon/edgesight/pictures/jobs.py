"""A queue of jobs with one thread, so that no frame waits for an encoder or a disk."""

import threading
from collections import deque
from collections.abc import Callable, Collection
from typing import Generic, TypeVar

Job = TypeVar("Job")


class JobQueue(Generic[Job]):
    """Calls `set_up`, then `run` for each job in turn. A job stays queued while it runs, to be waited for."""

    def __init__(self, name: str, run: Callable[[Job], None], set_up: Callable[[], None] = lambda: None):
        self._jobs: deque[Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._work, args=(run, set_up), name=name, daemon=True).start()

    def submit(
        self, job: Job, has_room: Callable[[Collection[Job]], bool] = lambda _: True, *, wait: bool = False
    ) -> bool:
        """Queue the job and return True, unless the queue is closed, or is full and `wait` is False."""
        with self._changed:
            if self._is_closed or not self._changed.wait_for(
                lambda: has_room(self._jobs), None if wait else 0
            ):
                return False
            self._jobs.append(job)
            self._changed.notify_all()
        return True

    def wait_for(self, is_awaited: Callable[[Job], bool], timeout: float | None) -> None:
        """Wait until every such job is done."""
        with self._changed:
            self._changed.wait_for(lambda: not any(map(is_awaited, self._jobs)), timeout)

    def close(self, timeout: float | None) -> None:
        """Refuse new jobs, and wait for the queued ones."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self.wait_for(lambda _: True, timeout)

    def _work(self, run: Callable[[Job], None], set_up: Callable[[], None]) -> None:
        set_up()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
            run(self._jobs[0])
            with self._changed:
                self._jobs.popleft()
                self._changed.notify_all()
