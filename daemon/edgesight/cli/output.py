"""What several commands share for printing, and for writing files."""

import sys
from collections import Counter
from pathlib import Path

from edgesight.errors import InputError
from edgesight.plumbing.progress import ProgressBar


def say(line: str) -> None:
    """Print a line at once, above any progress bar."""
    ProgressBar.write(line)
    sys.stdout.flush()


def describe_counts(counts: Counter[str]) -> str:
    """A total with its parts, such as "3 (cat: 2, dog: 1)"."""
    parts = ", ".join(f"{label}: {number}" for label, number in counts.most_common())
    return f"{counts.total()} ({parts})" if parts else "0"


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Raises InputError for an output that has no folder, or would replace an input or another output."""
    for number, path in enumerate(outputs):
        if not path.parent.is_dir():
            raise InputError(f"{path}: its folder doesn't exist")
        for other in [*inputs, *outputs[:number]]:
            is_same_file = path.exists() and other.exists() and path.samefile(other)
            if is_same_file or path.resolve() == other.resolve():
                use = "an input" if other in inputs else "another output"
                raise InputError(f"{path}: that file is in use as {use}")
