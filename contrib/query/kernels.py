"""Compiling a query's loops with numba, caching the machine code, and running it.

The cache holds object code, which llvmlite alone can load: importing numba would take most of a repeated query.
"""

import ctypes
import functools
import importlib.metadata
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from contrib.query import loops
from contrib.query.arrays import Array, Block, Lists, Records
from contrib.query.cache import Cache
from contrib.query.nodes import Node
from contrib.query.vectorised import Failure, Inputs

BLOCK_BYTES = 16 << 20
MAX_EVENT_BYTES = 256 << 20
_ENTRY = "greenpipe_kernel"
_lock = threading.Lock()
_loaded: dict[str, tuple[Any, Any]] = {}


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> Any:
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=2, jit=True)


def _compile(source: str, types: Sequence[str]) -> bytes:
    import numba

    names: dict[str, Any] = {"__name__": __name__, "math": math, "np": np}
    names |= {name: getattr(numba, name) for name in (*types, "int64", "uint64", "float64")}
    body = next(part for part in compile(source, "<query>", "exec").co_consts if isinstance(part, CodeType))
    pointers = [numba.types.CPointer(getattr(numba, type)) for type in ("int64", *types)]
    signature = numba.int64(*[numba.int64] * 4, *pointers)
    # Inlined, the loop is seen to raise nothing, and the wrapper's calls into numba's runtime fall away.
    compiled = numba.cfunc(signature, error_model="numpy", forceinline=True)(FunctionType(body, names))
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for function in module.functions:
        if function.name == compiled.native_name:
            function.name = _ENTRY
        elif not function.is_declaration:
            function.linkage = "internal"
    machine, passes = _machine(), llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    for name in (function.name for function in module.functions if function.is_declaration):
        assert name.startswith("llvm.") or hasattr(ctypes.CDLL(None), name), f"the compiled loop needs {name}"
    code: bytes = machine.emit_object(module)
    return code


def compiled(source: str, types: Sequence[str], cache: Cache) -> Callable[[Sequence[int], Sequence[Array]], int]:
    """The function `kernel` of the source. It takes four integers, then pointers: to int64, and to each type."""
    identity = f"{types}\n{source}"
    with _lock:
        if identity not in _loaded:
            key = ("kernel", identity, _processor(), *map(importlib.metadata.version, ("numba", "llvmlite")))
            if (found := cache.get(key)) is None:
                cache.put(key, found := [np.frombuffer(_compile(source, types), np.uint8)])
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(found[0].tobytes()))
            engine.finalize_object()
            # ctypes releases the interpreter's lock for the call.
            prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4, *[ctypes.c_void_p] * (1 + len(types)))
            _loaded[identity] = prototype(engine.get_function_address(_ENTRY)), engine
        function = _loaded[identity][0]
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
