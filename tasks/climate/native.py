"""The kernel as machine code. It is kept on disk and loaded without numba, whose own cache takes 0.7 s to open."""

import contextlib
import functools
import importlib.abc
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType

from contrib import digest_of, machine_code
from contrib.files import read_checked, write_checked
from contrib.machine_code import Function
from tasks.climate import kernel_layout

_PARSER = "uint8* int64 int64 int64 int64* int64* int64* int32* int64*"
_SUMMARY = "int64* int32* int64 int64 int64 int64"
_ARGUMENTS = {
    "parse_dly": _PARSER,
    "parse_csv": _PARSER,
    "gather": "int64* int32* int64 int64 int64 int64* int64* int32* int32* int64 int64*",
    "sweep": "int64* int64 int64 uint8* int64 int64 int64* int64 int64 int64 int64 int64* " + 6 * "int64 " + "int64*",
    "widest_days": f"{_SUMMARY} int32*",
    "month_totals": f"{_SUMMARY} uint8*",
    "all_readings": f"{_SUMMARY} int32*",
}
_CALLS = {"sweep": ("parse_dly", "gather")}
_FROM_C = {"memchr", "memcpy", "memmove", "open", "read", "close"}
_loaded: dict[str, Function] = {}
_loading = threading.RLock()


def function(name: str, cache: str | None) -> Function:
    """One of the kernel's functions. It takes addresses for pointers, and runs without the GIL."""
    with _loading:
        if name not in _loaded:
            _loaded[name] = _load(name, cache)
        return _loaded[name]


def _load(name: str, cache: str | None) -> Function:
    calls = {f"ghcn_{other}": function(other, cache) for other in _CALLS.get(name, ())}
    for symbol, called in calls.items():
        machine_code.provide(symbol, called)
    layout = {key: value for key, value in vars(kernel_layout).items() if key.isupper()}
    recipe = digest_of([machine_code.toolchain(), sys.version, _ARGUMENTS, layout, _kernel_text()])
    # Beside the source it serves every project, but an installed package may be read-only.
    homes = [os.path.join(os.path.dirname(__file__), "__pycache__"), *filter(None, [cache])]
    paths = [os.path.join(home, f"{name}-{recipe}.o") for home in homes]
    code = next(filter(None, map(read_checked, paths)), None)
    if code is None:
        code, needs = machine_code.emit(_compile(name), f"ghcn_{name}", optimisation=3)
        # Keep nothing that would need numba's runtime, or that comes from a kernel edited since the recipe was read.
        if needs <= {*_FROM_C, *calls} and _kernel_text.__wrapped__() == _kernel_text():
            _keep(code, paths)
    return machine_code.load(code, f"ghcn_{name}", len(_ARGUMENTS[name].split()))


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

    return repr([described(code_of(module)) for module in ("text", "days", "dly", "csv", "table", "summaries")])


def _compile(name: str) -> object:
    import numba

    from tasks.climate.kernel import csv, dly, summaries, table, text

    def typed(word: str) -> object:
        return numba.types.CPointer(typed(word[:-1])) if word[-1] == "*" else getattr(numba.types, word)

    signature = numba.types.int64(*map(typed, _ARGUMENTS[name].split()))
    functions: list[Callable[..., int]] = [dly.parse_dly, csv.parse_csv, table.gather, table.sweep]
    functions += [summaries.widest_days, summaries.month_totals, summaries.all_readings]
    return numba.cfunc(signature, **text.OPTIONS)(next(one for one in functions if one.__name__ == name))


def _keep(code: bytes, paths: list[str]) -> None:
    """Write the code to the first of these paths that can be written."""
    for path in paths:
        with contextlib.suppress(OSError):
            write_checked(path, code)
            return
