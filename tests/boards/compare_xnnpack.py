"""`python compare_xnnpack.py FOLDER`, on a board: how far XNNPACK's outputs are from numpy's, by model."""

import json
import sys
from pathlib import Path

import numpy as np

from edgesight.boards.system import find_xnnpack
from edgesight.worker.runtimes import WorkerSpec, libxnnpack
from edgesight.worker.runtimes.numpy import NumpySession, load_program


def compare(path):
    """The largest error, and how many ops the library left to numpy."""
    session = libxnnpack.open_session(WorkerSpec("libxnnpack", str(path), library=str(find_xnnpack())))
    program, random = load_program(str(path)), np.random.default_rng(0)
    [wanted] = program.inputs
    values = (
        random.normal(size=wanted.shape) if wanted.scale is None else random.integers(0, 256, wanted.shape)
    )
    ours, theirs = (each.invoke([values.astype(wanted.dtype)]) for each in (session, NumpySession(program)))
    errors = [np.abs(got.astype(float) - expected).max() for got, expected in zip(ours, theirs, strict=True)]
    return float(np.max(errors)), session.placement.ops_total - session.placement.ops_claimed


if __name__ == "__main__":
    print(json.dumps({path.stem: compare(path) for path in sorted(Path(sys.argv[1]).iterdir())}))
