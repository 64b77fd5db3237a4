"""One line of `doctor`'s report, and the failures that any backend can have."""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from edgesight.plumbing.isolation import WorkerFailed
from edgesight.plumbing.redaction import redact

# Every verdict, by how much it matters. docs/hardware.md explains each.
VERDICTS = {
    "ok": ("ok",),
    "absent": ("no_device", "unavailable", "not_chosen", "on_request"),
    "warning": (
        "in_use", "usb2", "hot", "page_size", "wrong_pycoral", "no_twin", "software", "claims_nothing",
    ),
    "problem": (
        "no_library", "no_permission", "no_driver", "no_node", "no_libusb", "no_runtime",
        "library_mismatch", "numpy_mismatch", "wrong_answers", "failed",
    ),
}  # fmt: skip
STATUS = {verdict: status for status, verdicts in VERDICTS.items() for verdict in verdicts}

TIMEOUT = 40.0  # libedgetpu gives up on a device after 25 s
_BUILT_FOR_NUMPY_1 = re.compile(r"compiled using NumPy 1|_ARRAY_API not found|numpy\.core\.multiarray failed")
_BUILT_FOR_NEWER_NUMPY = re.compile(r"compiled against (API|ABI) version|numpy\._core\.multiarray failed")


@dataclass(frozen=True)
class Check:
    """One line of the report. `verdict` is a key of STATUS."""

    name: str
    verdict: str
    detail: str
    fix: str | None = None

    @property
    def status(self) -> str:
        return STATUS[self.verdict]

    def shown(self) -> dict[str, str | None]:
        """The check's fields, with secrets redacted."""
        return {
            "name": redact(self.name),
            "status": self.status,
            "verdict": self.verdict,
            "detail": redact(self.detail),
            "fix": self.fix and redact(self.fix),
        }


def numpy_mismatch(name: str, part: str, failure: Exception, python: Path | None = None) -> Check | None:
    """A check that blames numpy's version, if the error or what was printed before it shows that."""
    evidence = str(failure) + (failure.output if isinstance(failure, WorkerFailed) else "")
    if _BUILT_FOR_NUMPY_1.search(evidence):
        # Newer OpenCV wheels would bring numpy 2 back.
        wanted = ["numpy<2"] if python else ["numpy<2", "opencv-python-headless<4.12"]
        detail = f"{part} was built for numpy 1, but numpy 2 is installed"
        return Check(name, "numpy_mismatch", detail, pip("install", *wanted, python=python))
    if _BUILT_FOR_NEWER_NUMPY.search(evidence):
        detail = f"{part} was built for a newer numpy than the one that is installed"
        return Check(name, "numpy_mismatch", detail, pip("install", "--upgrade", "numpy", python=python))
    return None


def pip(*arguments: str, python: Path | None = None) -> str:
    """A fix that tells the user to run pip, in the right environment."""
    return f"run `{shlex.join([str(python or sys.executable), '-m', 'pip', *arguments])}`"
