"""Turning a numba function, or a module in LLVM's language, into object code, and loading such code.

Loading needs only llvmlite. That matters, because importing numba takes most of a second.
"""

import ctypes
import functools
import importlib.metadata
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

Function = Callable[..., int]
_engines: list[object] = []
"""A loaded function lives only as long as its engine."""


@functools.cache
def _processor() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@functools.cache
def toolchain() -> tuple[str, ...]:
    """Describe the processor and the compilers. Object code is valid only while this stays the same."""
    return *_processor(), importlib.metadata.version("numba"), importlib.metadata.version("llvmlite")


def processor_and_llvm() -> tuple[object, ...]:
    """Describe what the object code of `emit_module` depends on, besides the module."""
    return *_processor(), llvm.llvm_version_info


def _machine(optimisation: int) -> Any:
    triple, name, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(name, features, opt=optimisation, jit=True)


def emit(cfunc: Any, name: str, *, optimisation: int = 2) -> tuple[bytes, set[str]]:
    """Return the object code of a `numba.cfunc` under a new name, and the outside functions that it calls."""
    module = llvm.parse_assembly(cfunc.inspect_llvm())
    for function in module.functions:
        if function.name == cfunc.native_name:
            function.name = name
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = _machine(optimisation)
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    declared = {function.name for function in module.functions if function.is_declaration}
    return machine.emit_object(module), {needed for needed in declared if not needed.startswith("llvm.")}


def emit_module(text: str) -> bytes:
    """Return the object code of a module in LLVM's language, optimised for this processor."""
    machine = _machine(2)
    module = llvm.parse_assembly(text)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = False  # it doubles the time to compile, and a loop over one event's objects is short
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    code: bytes = machine.emit_object(module)
    return code


def load(code: bytes, name: str, arguments: int) -> Function:
    """Load a function whose arguments and result are 64-bit integers or addresses. It runs without the GIL."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(2))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)
    return prototype(engine.get_function_address(name))


def provide(name: str, function: Any) -> None:
    """Let code that is compiled or loaded from now on call a loaded function by this name."""
    llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
