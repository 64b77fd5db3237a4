"""The CPU time and memory of a process and of all that it starts."""

import ctypes
import os
import resource
import subprocess

import psutil

from edgesight.boards.system import memory_mb

PR_SET_CHILD_SUBREAPER = 36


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
        """Anonymous plus shared memory, as the daemon's own `stats` count it."""
        return memory_mb(process.pid for process in self._family())

    def _family(self):
        return set(psutil.Process().children(recursive=True)) - self._bystanders


def _cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
