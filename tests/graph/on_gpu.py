"""What test_gpu.py runs in a process of its own, since a process picks its Vulkan driver only once."""

from pathlib import Path

import numpy as np

from edgesight import graph as g
from edgesight.cameras.sources.files import read_picture
from edgesight.config.schema import Config, ModelConfig
from edgesight.inference.probing import make_request, probe_backend
from edgesight.models.decoders.sam import MIDDLE, encode_prompt
from edgesight.models.decoders.sam_video import MemoryBank
from edgesight.models.preprocess import preprocess
from edgesight.values.results import to_plain
from edgesight.worker.runtimes import WorkerSpec, compiled, gpu_stages


def run_stages(model, picture):
    """What the daemon's chain finds, and all that it reads back from the GPU to find it."""
    candidate = probe_backend("gpu", make_request("model", ModelConfig(path=Path(model)), Config()))
    session = gpu_stages.open_session(candidate.specs[0])
    (frame,), window, *_ = preprocess(candidate.model, read_picture(Path(picture)))
    shapes_read, read = set(), compiled.read

    def spy(buffer):
        shapes_read.add(tuple(buffer.get_tensor_details()["shape"]))
        return read(buffer)

    compiled.read = spy
    findings = candidate.model.decode(session.invoke([frame]), window, threshold=0.4)
    return {
        "findings": to_plain(findings),
        "sent": frame.shape,
        "read": sorted(shapes_read),
        "stays_on_gpu": session.chain_for(frame.shape[2:0:-1]).stays_on_gpu,
    }


def run_chain(path, *inputs):
    return [output.tolist() for output in g.Chain(path, backend="gpu")(*inputs)]


def place_sam(path):
    session = compiled.open_session(
        WorkerSpec("sam", path, options={"signatures": "all", "precision": "fp32"})
    )
    return vars(session.placement) | {"stays_on_gpu": all(chain.stays_on_gpu for chain in session.chains)}


def chain_two_graphs(values):
    x, y, offset = (g.placeholder(name, (1, len(values))) for name in ("x", "y", "offset"))
    chain = g.Chain(g.Graph(x, x * 2), g.Graph([y, offset], y * y + offset), backend="gpu")
    return chain([values], [values])[0].tolist(), chain.stays_on_gpu


def follow_on_both(path):
    """A start and a step on a red square: how far the GPU differs from the CPU."""
    random, answers = np.random.default_rng(0), []
    sessions = [
        compiled.open_session(WorkerSpec("sam", path, options=each | {"signatures": "all"}))
        for each in ({"precision": "fp32"}, {})
    ]
    picture = random.uniform(0, 40, sessions[0].chains[0].input_shapes()[0]).astype(np.float32)
    side = picture.shape[1]
    picture[:, side // 4 : -side // 4, side // 4 : -side // 4, 0] = 230
    for session in sessions:
        started = session.invoke([picture, *encode_prompt((), MIDDLE), np.zeros((1, 1, 1, 1), np.float32)])
        answers.append([*started, *session.invoke(MemoryBank(*started[1:]).tensors)])
    return {
        "difference": max(float(np.abs(a - b).max()) for a, b in zip(*answers, strict=True)),
        "area": float((answers[0][3] > 0).mean()),
    }
