"""The CPU time and memory of a process and of all that it starts."""

import ctypes
import os
import resource
import subprocess
from collections import Counter
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36
MB = 1e6


class Measured:
    """A running command. Nothing else that we started may end while it runs."""

    def __init__(self, command, **options):
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # or a worker that outlived it would go uncounted
        self.cpu_seconds = self.own_cpu_seconds = None
        self._bystanders = set(psutil.Process().children(recursive=True))
        self._cpu_before = _cpu_of_ended_children()
        self.process = subprocess.Popen(command, **options)

    def wait(self):
        """The exit code. `cpu_seconds` is then set, to user and system time together."""
        if self.process.returncode is None:  # its own times can be read only until it is reaped
            os.waitid(os.P_PID, self.process.pid, os.WEXITED | os.WNOWAIT)
            self.own_cpu_seconds = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        code = self.process.wait()
        psutil.wait_procs(self._family())
        self.cpu_seconds = _cpu_of_ended_children() - self._cpu_before
        return code

    def memory_mb(self):
        """PSS as it would be if no other program shared our libraries, which would make it look smaller."""
        pss = anonymous = 0
        files = Counter()
        for process in self._family():
            with suppress(psutil.Error):
                maps = process.memory_maps()
                pss += sum(each.pss for each in maps)
                anonymous += sum(each.anonymous for each in maps)
                files |= {each.path: each.rss - each.anonymous for each in maps}
        return max(pss, anonymous + files.total()) / MB

    def private_mb(self):
        """The part of that which no file backs, so that the kernel can't drop it."""
        return sum(each.anonymous for process in self._family() for each in process.memory_maps()) / MB

    def _family(self):
        return set(psutil.Process().children(recursive=True)) - self._bystanders


def _cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
