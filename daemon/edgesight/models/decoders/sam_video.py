"""What SAM remembers of an object that it follows. The caller holds it, so a worker's death loses nothing."""

from collections.abc import Sequence

import numpy as np

from edgesight.values.tensors import Array

MEMORIES, POINTERS = 7, 16  # each counts the prompted frame's


class MemoryBank:
    """One object's memories. Slot 0 is of the prompted frame, and slot n of n frames before the next."""

    def __init__(self, memory: Array, pointer: Array) -> None:
        self._memories = np.zeros(
            (1, MEMORIES, memory.size // memory.shape[-1], memory.shape[-1]), np.float32
        )
        self._pointers = np.zeros((1, POINTERS, pointer.size), np.float32)
        self._age = 0
        self._store(0, memory, pointer)

    @property
    def tensors(self) -> Sequence[Array]:
        """The inputs of the next frame's step."""
        return self._memories, self._pointers, np.full((1, 1, 1, 1), self._age, np.float32)

    def add(self, memory: Array, pointer: Array) -> None:
        """Take a step's outputs, in place of the oldest."""
        for slots in (self._memories, self._pointers):
            slots[0, 2:] = slots[0, 1:-1]
        self._store(1, memory, pointer)

    def _store(self, slot: int, memory: Array, pointer: Array) -> None:
        self._memories[0, slot] = memory.reshape(self._memories.shape[2:])
        self._pointers[0, slot] = pointer.ravel()
        self._age += 1
