"""A finished graph, to call at once, to save, or to chain with others through shared buffers."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from edgesight import limits
from edgesight.graph.checks import listing, require
from edgesight.graph.tensor import Node, Tensor, copy_as, placeholder
from edgesight.graph.writer import serialise, write_model
from edgesight.plumbing.files import read_limited
from edgesight.values.tensors import Array
from edgesight.worker.runtimes import compiled
from edgesight.worker.runtimes.interpreter import load_runtime

DEFAULT_SIGNATURE = "serving_default"


class Description(TypedDict, total=False):
    """What a saved model says of itself. All but `labels` mean what they do in a config's model table."""

    labels: Sequence[str]
    task: str
    decoder: str
    resize: str
    channels: str
    mean: Sequence[float]
    std: Sequence[float]


class Graph:
    """The ops between some placeholders and some results: one tensor, a list, or a dict by name."""

    def __init__(
        self, inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor]
    ) -> None:
        self._form = outputs
        self.inputs = _named_inputs([inputs] if isinstance(inputs, Tensor) else inputs)
        self.outputs = _named_outputs(outputs)
        self.nodes: Sequence[Node] = _in_running_order(self.outputs.values())
        shared = self.inputs.keys() & self.outputs.keys()
        require(not shared, f"{sorted(shared)} names both an input and an output")
        used = {tensor for node in self.nodes for tensor in node.inputs if tensor.name is not None}
        missing = sorted(str(tensor.name) for tensor in used - set(self.inputs.values()))
        require(not missing, f"the outputs depend on placeholders that aren't among the inputs: {missing}")

    def __repr__(self) -> str:
        ends = (
            ", ".join(f"{name}: {one}" for name, one in end.items()) for end in (self.inputs, self.outputs)
        )
        constants = {one for node in self.nodes for one in node.inputs}
        size = sum(one.value.nbytes for one in constants if one.value is not None)
        return f"Graph({' -> '.join(ends)}; {len(self.nodes)} ops, {size:,} bytes of constants)"

    def __call__(self, *arrays: ArrayLike | Tensor, **named: ArrayLike | Tensor) -> Any:
        """Given arrays, run on XNNPACK in this process. Given a tensor, add these ops to its graph.

        The answer has the form that `outputs` had.
        """
        if any(isinstance(each, Tensor) for each in (*arrays, *named.values())):
            values = self._applied(self._by_name(arrays, named))
        else:
            values = self._runner(**self.check_inputs(arrays, named))
        answers = {name: values[name] for name in self.outputs}
        if isinstance(self._form, Tensor):
            return answers["output"]
        return answers if isinstance(self._form, Mapping) else list(answers.values())

    def check_inputs(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Array]:
        """The arguments of a call, as one fitting array for each input's name."""
        given = self._by_name(arrays, named)
        return {name: fitted(name, given[name], tensor) for name, tensor in self.inputs.items()}

    def to_bytes(self) -> bytes:
        """The graph as a .tflite, with no labels or notes."""
        return serialise({DEFAULT_SIGNATURE: self})

    def save(self, path: str | os.PathLike[str], **description: Unpack[Description]) -> Path:
        """Write the graph as a .tflite, and return its path."""
        return save(path, {DEFAULT_SIGNATURE: self}, **description)

    def _by_name(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self.inputs, arrays, strict=False)) | dict(named)
        complete = given.keys() == self.inputs.keys() and len(arrays) + len(named) == len(given)
        require(complete, f"this graph takes one array for each of {list(self.inputs)}")
        return given

    def _applied(self, given: Mapping[str, Any]) -> dict[str, Tensor]:
        """The outputs of a copy of the nodes. The copy shares the constants."""
        copies: dict[Tensor, Tensor] = {}
        for name, taken in self.inputs.items():
            one = given[name]
            if not isinstance(one, Tensor):
                one = replace(taken, name=None, value=fitted(name, one, taken).copy())
            kinds = {(each.shape, each.dtype, each.scale, each.zero_point) for each in (one, taken)}
            require(len(kinds) == 1, f"input {name!r} is {taken!r}, but was given {one!r}")
            copies[taken] = one
        for node in self.nodes:
            copy = replace(node, inputs=tuple(copies.get(one, one) for one in node.inputs), outputs=[])
            copy.outputs.extend(replace(one, node=copy) for one in node.outputs)
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        return {name: copies[one] for name, one in self.outputs.items()}

    @functools.cached_property
    def _runner(self) -> Any:
        runtime, content = load_runtime(), self.to_bytes()
        with compiled.quietly():
            interpreter = runtime.Interpreter(model_content=content)
            interpreter.allocate_tensors()
            return interpreter.get_signature_runner()


def save(
    path: str | os.PathLike[str], signatures: Mapping[str, Graph], **description: Unpack[Description]
) -> Path:
    """Write graphs as the signatures of one .tflite. A camera runs the first."""
    require(signatures, "a model needs at least one signature")
    return save_content(path, serialise(signatures), **description)


def save_content(path: str | os.PathLike[str], flatbuffer: bytes, **description: Unpack[Description]) -> Path:
    """Write a model that is serialised already."""
    files = _packed_files(description)
    if labels := description.get("labels"):
        _check_label_count(flatbuffer, len(labels), description)
    write_model(Path(path), flatbuffer, files)
    return Path(path)


def fitted(name: str, value: ArrayLike, tensor: Tensor) -> Array:
    """`value` as the array that `tensor` stands for. The runtime itself would resize or misread it."""
    array = np.asarray(value)
    same_kind = tensor.dtype == "float32" or np.array_equal(array.astype(tensor.dtype), array)
    fits = array.shape == tensor.shape and same_kind
    require(fits, f"input {name!r} is {tensor}, but was given {array.dtype}{list(array.shape)}")
    return array.astype(tensor.dtype, order="C", copy=False)


def _check_label_count(flatbuffer: bytes, count: int, description: Description) -> None:
    from edgesight.models.reading import count_classes  # only here, as it loads OpenCV

    classes = count_classes(flatbuffer, count, description.get("task"), description.get("decoder"))
    require(classes in (None, count), f"save was given {count} labels, but the graph has {classes} classes")


def _packed_files(description: Description) -> dict[str, bytes]:
    unknown = sorted(description.keys() - Description.__annotations__.keys())
    require(not unknown, f"save takes {', '.join(Description.__annotations__)}, not {', '.join(unknown)}")
    files = {}
    if labels := description.get("labels"):
        require(not isinstance(labels, str), "labels is a list of names, not one text")
        require(all(len(label.splitlines()) == 1 for label in labels), "each label must be one line of text")
        files["labels.txt"] = "".join(f"{label}\n" for label in labels)
    if settings := {key: value for key, value in description.items() if key != "labels"}:
        files["edgesight.json"] = json.dumps(settings, default=lambda array: array.tolist())
    return {name: text.encode() for name, text in files.items()}


def _named_inputs(inputs: Sequence[Tensor]) -> dict[str, Tensor]:
    named = {tensor.name: tensor for tensor in inputs if tensor.name is not None}
    require(len(named) == len(inputs), "a graph's inputs must be placeholders, each with a name of its own")
    return named


def _named_outputs(outputs: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> dict[str, Tensor]:
    if isinstance(outputs, Tensor):
        outputs = {"output": outputs}
    elif not isinstance(outputs, Mapping):
        outputs = {f"output_{at}": tensor for at, tensor in enumerate(outputs)}
    require(outputs, "a graph needs at least one output")
    named: dict[str, Tensor] = {}
    for name, tensor in outputs.items():
        require(isinstance(tensor, Tensor), f"output {name!r} is not a tensor: wrap values in constant()")
        # Runtimes expect each output to be written by an op, and to have one name.
        has_own_op = tensor.node and not any(tensor is other for other in named.values())
        named[name] = tensor if has_own_op else copy_as(tensor, tensor.shape)
    return named


def _in_running_order(outputs: Iterable[Tensor]) -> list[Node]:
    """Each node after those that it reads. Not recursive: real networks are deeper than Python's stack."""
    done: dict[Node, None] = {}
    pending = [tensor.node for tensor in outputs if tensor.node][::-1]
    while pending:
        waiting = [tensor.node for tensor in pending[-1].inputs if tensor.node and tensor.node not in done]
        if waiting:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


class Chain:
    """A stage's first inputs are the outputs of the stage before. A call gives all the others, in order.

    A file adds one stage for each of its signatures.
    """

    def __init__(
        self, *stages: Graph | str | os.PathLike[str], backend: Literal["xnnpack", "gpu"] = "xnnpack"
    ) -> None:
        require(stages, "a chain needs at least one stage")
        require(backend in ("xnnpack", "gpu"), f'a chain runs on "xnnpack" or "gpu", not {backend!r}')
        device = compiled.Gpu() if backend == "gpu" else compiled.Cpu()
        compiled.silence_buffers()
        programs = [program for stage in stages for program in device.compile_signatures(_content(stage))]
        self.inputs: list[Tensor] = []
        handed: list[Tensor] = []
        for number, program in enumerate(programs, 1):
            taken = _tensors(program.inputs)
            fits = [(t.shape, t.dtype) for t in handed] == [(t.shape, t.dtype) for t in taken[: len(handed)]]
            require(
                fits, f"stage {number} takes {listing(taken)}, but the one before it gives {listing(handed)}"
            )
            self.inputs += taken[len(handed) :]
            handed = _tensors(program.outputs)
        self._stage_count, self._outputs = len(programs), handed
        self._chain = compiled.BufferChain(programs)

    def __repr__(self) -> str:
        return f"Chain({listing(self.inputs)} -> {listing(self._outputs)}; {self._stage_count} stages)"

    def __del__(self) -> None:
        with suppress(Exception), compiled.quietly():  # LiteRT logs as it frees its accelerators
            del self._chain

    @property
    def stays_on_gpu(self) -> bool:
        """Whether nothing is read back between the stages."""
        return self._chain.stays_on_gpu

    def __call__(self, *arrays: ArrayLike) -> Any:
        """Run in this process. The answer is the last stage's one output, or a list of them."""
        names = [str(tensor.name) for tensor in self.inputs]
        require(len(arrays) == len(names), f"this chain takes one array for each of {names}")
        outputs = self._chain.run(list(map(fitted, names, arrays, self.inputs)))
        return outputs[0] if len(outputs) == 1 else outputs


def _content(stage: Graph | str | os.PathLike[str]) -> bytes:
    return stage.to_bytes() if isinstance(stage, Graph) else read_limited(Path(stage), limits.MODEL_BYTES)


def _tensors(details: dict[str, Any]) -> list[Tensor]:
    return [placeholder(name, tensor["shape"], tensor["dtype"]) for name, tensor in details.items()]
