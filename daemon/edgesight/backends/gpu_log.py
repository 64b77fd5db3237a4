"""What LiteRT tells only on standard error: which adapter it took, what runs there, and why it failed."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edgesight.errors import Unavailable

NO_ADAPTER = "no GPU has a Vulkan driver that LiteRT can use"
_STDERR = 2


@dataclass
class GpuLog:
    text: str = ""

    def adapter(self) -> str:
        found = re.search(r"Selected adapter: (.+?), arch=", self.text)
        return found[1] if found else "gpu"

    def is_software(self) -> bool:
        return "adapterType=CPU" in self.text

    def ops_on_gpu(self, ops: int) -> int:
        if "-based API from graph" not in self.text:  # no kernel was made
            return 0
        left_over = re.findall(r"the remaining (\d+) operations will run on the CPU", self.text)
        return ops - sum(map(int, left_over))  # each signature has its own line

    def failure(self) -> str:
        if "No adapters found" in self.text:
            return NO_ADAPTER
        errors = re.findall(r"^(?:ERROR: (?:\[.*?\] )?|E\d{4} .*?\] )(\w.*)$", self.text, re.MULTILINE)
        return f"LiteRT can't compile the model for the GPU: {'; '.join(errors[-3:]) or 'it gives no reason'}"


@contextmanager
def capture_gpu_log() -> Iterator[GpuLog]:
    """Collects what native code prints in the block. A RuntimeError from it becomes the reason it gave."""
    log = GpuLog()
    try:
        with _standard_error_into(log):
            yield log
    except RuntimeError:
        raise Unavailable(log.failure()) from None
    if refusal := re.search(r"Validation error.*", log.text):  # LiteRT would go on, and answer with zeros
        raise Unavailable(f"the GPU's driver refused the model: {refusal[0]}")


@contextmanager
def _standard_error_into(log: GpuLog) -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(_STDERR)
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            file.seek(0)
            log.text = file.read()
