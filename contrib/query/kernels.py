"""Compiling a query's loops, caching the machine code, and running it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from contrib import machine_code
from contrib.query import loops
from contrib.query.arrays import Array, Block, Lists, Records
from contrib.query.cache import Cache
from contrib.query.compiler import ENTRY, translate
from contrib.query.nodes import Node
from contrib.query.vectorised import Failure, Inputs

BLOCK_BYTES = 16 << 20
MAX_EVENT_BYTES = 256 << 20
_lock = threading.Lock()
_loaded: dict[str, machine_code.Function] = {}


def compiled(source: str, types: Sequence[str], cache: Cache) -> Callable[[Sequence[int], Sequence[Array]], int]:
    """The function `kernel` of the source. It takes four integers, then pointers: to int64, and to each type."""
    identity = f"{types}\n{source}"
    with _lock:
        if identity not in _loaded:
            module = translate(source, ["int64", *types])
            key = ("kernel", module, machine_code.processor_and_llvm())
            found = cache.get(key)
            if found is None:
                found = [np.frombuffer(machine_code.emit_module(module), np.uint8)]
                cache.put(key, found)
            _loaded[identity] = machine_code.load(found[0].tobytes(), ENTRY, 5 + len(types))
        function = _loaded[identity]
    return lambda numbers, arrays: int(function(*numbers, *(array.ctypes.data for array in arrays)))


class Kernel:
    def __init__(self, clauses: Sequence[Node], output: Node) -> None:
        self._loops, self._output = loops.fuse(clauses, output), output
        arrays = self._loops.arrays
        self._constants = {at: np.array(key, type) for at, (role, key, type) in enumerate(arrays) if role == "constant"}
        self._function: Any = None

    def load(self, cache: Cache) -> None:
        types = [type.replace("bool", "uint8") for _, _, type in self._loops.arrays]
        self._function = self._function or compiled(self._loops.source, types, cache)

    def _row_bytes(self, role: str) -> int:
        return sum(np.dtype(type).itemsize for own, _, type in self._loops.arrays if own == role)

    def run(self, inputs: Inputs, rows: int) -> Iterator[Block]:
        width = self._row_bytes("output")
        capacity = min(max([rows, *map(len, inputs.values())]) + 64, BLOCK_BYTES // width) if width else 1 << 62
        first, room, state = 0, 256, np.zeros(2, np.int64)
        while True:
            arrays, outputs = [], []
            for at, (role, key, type) in enumerate(self._loops.arrays):
                if role == "input":
                    arrays.append(np.require(inputs[key], type, ["C", "A"]))
                elif role == "output":
                    outputs.append(np.empty(capacity + 1, type))
                    arrays.append(outputs[-1])
                else:
                    arrays.append(np.empty(room, type) if role == "table" else self._constants[at])
            status = self._function((first, rows, capacity, room), (state, *arrays))
            reached, count = state.tolist()
            if status >= loops.FIRST_FAILURE:
                raise Failure(self._loops.failures[status - loops.FIRST_FAILURE], reached)
            if count or status == loops.DONE:
                yield _block(self._output, iter(outputs), count)
            if status == loops.DONE:
                return
            if status == loops.TABLE_FULL:
                room *= 4
            elif not count:
                capacity *= 4
            if max(room * self._row_bytes("table"), capacity * width) > MAX_EVENT_BYTES:
                raise Failure(f"this needs over {MAX_EVENT_BYTES >> 20} MB, the limit for one event,", reached)
            first = reached


def _block(output: Node, buffers: Iterator[Array], count: int) -> Block:
    if output.op == "record":
        return Records(output.data, tuple(_block(part, buffers, count) for part in output.args), count)
    buffer = next(buffers)
    if output.op != "seq":
        return _trimmed(buffer, count)
    buffer[0] = 0
    return Lists(_trimmed(buffer, count + 1), _block(output.args[-1], buffers, int(buffer[count])), output.data)


def _trimmed(buffer: Array, count: int) -> Array:
    return buffer[:count].copy() if 2 * count < len(buffer) else buffer[:count]
