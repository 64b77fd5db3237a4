"""The CPU of a board with no Python runtime: TFLite's C library, or else edgesight's own numpy kernels."""

from edgesight.backends.record import Absent, Backend, ModelRequest, Offer, Role
from edgesight.boards.system import C_LIBRARY, find_c_library
from edgesight.models.model import Model
from edgesight.plumbing.files import file_fingerprint
from edgesight.worker.runtimes import CAPI, NUMPY, WorkerSpec

NUMPY_START_TIMEOUT = 1800.0  # for a large model on an armv6


def _probe_capi(model: Model, request: ModelRequest) -> Offer | Absent:
    if library := find_c_library(request.config):
        spec = WorkerSpec(CAPI, str(model.path), request.threads, str(library))
        return Offer([spec], file_fingerprint(library))
    if named := request.config.capi.library:
        return Absent(f"{named} is not there", notable=True)
    return Absent(f"{C_LIBRARY} is not installed; put it in /usr/local/lib, or set capi.library")


BACKENDS = (
    Backend(name="capi", formats=("tflite",), probe=_probe_capi, role=Role.FALLBACK),
    Backend(
        name="numpy",
        formats=("tflite",),
        probe=lambda model, _: Offer([WorkerSpec(NUMPY, str(model.path))]),
        role=Role.FALLBACK,
        is_native=False,
        start_timeout=NUMPY_START_TIMEOUT,
    ),
)
