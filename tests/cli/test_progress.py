import subprocess
import sys

# The start method is Python 3.14's default.
SCRIPT = """
import multiprocessing
from edgesight.cli import exit_at_once
from edgesight.plumbing.progress import ProgressBar

multiprocessing.set_start_method("forkserver")
with ProgressBar(disable=None):
    ProgressBar.write("a line")
exit_at_once(2)
"""


def test_a_bar_leaves_nothing_to_warn_of_at_exit():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (2, "a line\n", "")
