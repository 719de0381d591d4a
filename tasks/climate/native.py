"""The kernel as machine code. It is kept on disk and loaded without numba, whose own cache takes 0.7 s to open."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.abc
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType

import llvmlite
import llvmlite.binding as llvm

from tasks.climate import memory

FORMAT = 1
Function = Callable[..., int]
_PARSER = "uint8* int64 int64 int64 int64 int64* int64* int32* int64*"
_ARGUMENTS = {
    "parse_dly": _PARSER,
    "parse_csv": _PARSER,
    "pair": "int64* int32* int64 int64 int64 int64* int32* int32* int64 int64*",
    "summarise": "int64* int32* int64 int64 int64 int32*",
    "sweep": "int64* int64 int64 uint8* int64 int64 int64 int64 int64 int64 int64* int64 int64 int64",
}
_CALLS = {"sweep": ("parse_dly", "pair", "summarise")}
_FROM_C = {"memchr", "memmove", "open", "read", "close"}
_loaded: dict[str, tuple[Function, object]] = {}
_loading = threading.RLock()


def function(name: str, cache: str | None) -> Function:
    """One of the kernel's functions. It takes addresses for pointers, and runs without the GIL."""
    with _loading:
        if name not in _loaded:
            _loaded[name] = _load(name, cache)
        return _loaded[name][0]


def _load(name: str, cache: str | None) -> tuple[Function, object]:
    known = set(_FROM_C)
    for other in _CALLS.get(name, ()):
        llvm.add_symbol(f"ghcn_{other}", ctypes.cast(function(other, cache), ctypes.c_void_p).value)  # type: ignore[arg-type]
        known.add(f"ghcn_{other}")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
    machine = llvm.Target.from_default_triple().create_target_machine(**processor, opt=3, jit=True)
    layout = {key: value for key, value in vars(memory).items() if key.isupper()}
    tools = llvm.get_process_triple(), llvmlite.__version__, sys.version
    recipe = repr([FORMAT, processor, tools, _ARGUMENTS, layout, _kernel_text()])
    # Beside the source it serves every project, but an installed package may be read-only.
    homes = [os.path.join(os.path.dirname(__file__), "__pycache__"), *filter(None, [cache])]
    paths = [os.path.join(home, f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:32]}.o") for home in homes]
    code = next(filter(None, map(_read, paths)), None)
    if code is None:
        module = _compile(name)
        needs = {part.name for part in module.functions if part.is_declaration and not part.name.startswith("llvm.")}
        code = machine.emit_object(module)
        # Keep nothing that would need numba's runtime, or that comes from a kernel edited since the recipe was read.
        if needs <= known and _kernel_text.__wrapped__() == _kernel_text():
            any(_write(path, code) for path in paths)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(_ARGUMENTS[name].split()))
    return signature(engine.get_function_address(f"ghcn_{name}")), engine


@functools.cache
def _kernel_text() -> str:
    """What importing the kernel would run, which in a task is its snapshot and not the file."""

    def described(part: object) -> object:
        if isinstance(part, CodeType):
            return part.co_code, part.co_names, part.co_varnames, [*map(described, part.co_consts)]
        return part

    def code_of(module: str) -> CodeType | None:
        spec = importlib.util.find_spec(f"{__package__}.kernel.{module}")
        assert spec and isinstance(spec.loader, importlib.abc.InspectLoader)
        return spec.loader.get_code(spec.name)

    return repr([described(code_of(module)) for module in ("text", "dly", "csv", "table")])


def _compile(name: str) -> llvm.ModuleRef:
    import numba

    from tasks.climate.kernel import csv, dly, table, text

    def typed(word: str) -> object:
        return numba.types.CPointer(typed(word[:-1])) if word[-1] == "*" else getattr(numba.types, word)

    signature = numba.types.int64(*map(typed, _ARGUMENTS[name].split()))
    functions = dly.parse_dly, csv.parse_csv, table.pair, table.summarise, table.sweep
    compiled = numba.cfunc(signature, **text.OPTIONS)(next(one for one in functions if one.__name__ == name))
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = f"ghcn_{name}"
    return module


def _read(path: str) -> bytes | None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        check, code = file.read(32), file.read()
        return code if check == hashlib.sha256(code).digest() else None
    return None


def _write(path: str, code: bytes) -> bool:
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(f"{path}.{os.urandom(4).hex()}", "wb") as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
        return True
    return False
