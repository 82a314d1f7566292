"""Compiles the core to an object file. It runs as a process of its own, since it alters numba."""

import gc
import sys
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending
from numba.core import codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AttributeTemplate

from overlace.simulator import core
from overlace.simulator.layout import ARRAYS
from overlace.simulator.machine_code import ENTRY, NO_SHORTCUTS, target_machine

_TYPES = {
    name: numba.types.Array(numba.from_dtype(dtype), dimensions, "C")
    for name, (dtype, dimensions) in ARRAYS.items()
}


class _WorldPointer(numba.types.Opaque):  # type: ignore[misc]
    """Points to the headers of a World's arrays. As a tuple, it would be 150 arguments."""


extending.register_model(_WorldPointer)(extending.models.OpaqueModel)


@extending.infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = _WorldPointer

    def generic_resolve(self, world: Any, name: str) -> Any:
        return _TYPES.get(name)


@extending.lower_getattr_generic(_WorldPointer)  # type: ignore[untyped-decorator]
def _load_array(context: Any, builder: Any, _: Any, world: Any, name: str) -> Any:
    headers = ir.LiteralStructType([context.get_value_type(kind) for kind in _TYPES.values()])
    place = [ir.IntType(32)(0), ir.IntType(32)(list(_TYPES).index(name))]
    array = builder.load(builder.gep(builder.bitcast(world, headers.as_pointer()), place))
    array.set_metadata("invariant.load", builder.module.add_metadata([]))
    return array


def _dummy_address(library: Any, _name: str) -> int:
    """This process calls no compiled function, so it links the library but loads nothing."""
    library._ensure_finalized()
    return 1


def _take_shortcuts() -> None:
    """numba would optimise each function, and generate its code, again for each of its callers."""
    for step in ("_optimize_functions", "_optimize_final_module", "_finalize_specific"):
        setattr(codegen.JITCodeLibrary, step, lambda *_: None)
    codegen.JITCodeLibrary.get_pointer_to_function = _dummy_address
    codegen.JITCPUCodegen.set_env = lambda *_: None
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]  # numba would look for BLAS.


def _linked_core() -> Any:
    run: Any = core.run
    with global_compiler_lock:
        run.compile((_WorldPointer("World"),))
        (result,) = run.overloads.values()
    module = llvm.parse_assembly(result.library.get_llvm_str())
    module.get_function(result.fndesc.mangled_name).name = ENTRY
    return module


def _object_file(module: Any) -> bytes:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    machine = target_machine()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


if __name__ == "__main__":
    gc.disable()
    if NO_SHORTCUTS not in sys.argv:
        _take_shortcuts()
    sys.stdout.write(f"\n{_object_file(_linked_core()).hex()}\n")
    gc.freeze()  # Spares the collection at exit.
