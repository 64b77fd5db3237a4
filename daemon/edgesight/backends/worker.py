"""A worker's life: import a backend, load one model, then answer requests one at a time."""

from __future__ import annotations

import importlib
import time

from edgesight.backends.channel import Channel
from edgesight.backends.session import Launch, Session
from edgesight.backends.shared_tensors import SharedTensors
from edgesight.frugality import release_pages_of


def serve(channel: Channel) -> None:
    order = channel.receive()
    launch = Launch(**order["launch"])
    backend = importlib.import_module(f"edgesight.backends.{launch.module}")
    if hasattr(backend, "prepare"):
        backend.prepare()
    channel.send(None)  # so that the daemon can tell a broken runtime from a model that breaks it

    session: Session = backend.open_session(launch)
    release_pages_of(launch.model)  # most backends have made their own copy of the weights
    channel.send(vars(session.placement))
    _answer_requests(channel, session, SharedTensors(order["inputs"]), SharedTensors(order["outputs"]))
    if hasattr(session, "close"):
        session.close()


def _answer_requests(
    channel: Channel, session: Session, inputs: SharedTensors, outputs: SharedTensors
) -> None:
    for layout in channel:
        tensors = inputs.read(layout)
        started, cpu_started = time.perf_counter(), time.process_time()
        answer = session.invoke(tensors)
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        channel.send([outputs.write(answer), seconds, cpu_seconds])
        del answer  # an interpreter refuses to run while a view of its memory lives
