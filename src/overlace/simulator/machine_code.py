"""Runs the core's machine code, which is compiled once and kept where the disk allows it.

Loading it takes only llvmlite. Importing numba would cost every run 0.7 s and 60 MiB more.
"""

import ctypes
import hashlib
import logging
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from overlace.errors import OverlaceError
from overlace.files import cache_folder, replacing
from overlace.simulator.layout import ARRAYS, World

ENTRY = "overlace_simulate"
NO_SHORTCUTS = "--no-shortcuts"
# numba's convention: places for the result and an exception come before the arguments.
_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_FOLDER = Path(__file__).parent
_DIGEST_BYTES = 32
_loading = threading.Lock()


def run(world: World) -> None:
    """Other threads can run meanwhile."""
    # Only an input can need a copy: what the core writes is packed as it needs it.
    arrays = [
        np.ascontiguousarray(getattr(world, name), dtype) for name, (dtype, _) in ARRAYS.items()
    ]
    assert [array.ndim for array in arrays] == [dimensions for _, dimensions in ARRAYS.values()]
    headers = []
    for array in arrays:
        # An array as numba lays it out, without an owner.
        headers += [0, 0, array.size, array.itemsize, array.ctypes.data]
        headers += [*array.shape, *array.strides]
    result, exception = ctypes.c_void_p(), ctypes.c_void_p()
    with _loading:
        entry = _Entry(_engine().get_function_address(ENTRY))
    entry(ctypes.byref(result), ctypes.byref(exception), np.array(headers, np.int64).ctypes)
    assert not exception


def _processor() -> dict[str, str]:
    features = ""
    with suppress(RuntimeError):  # LLVM does not know every processor's.
        features = llvm.get_host_cpu_features().flatten()
    return {"cpu": llvm.get_host_cpu_name(), "features": features}


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(**_processor(), jit=True)


@cache
def _engine() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file(_cache_files())))
    engine.finalize_object()
    return engine


def _cache_files() -> list[Path]:
    """Where the code for this source and this processor may be, in the order of preference."""
    texts = (path.read_bytes() for path in sorted(_FOLDER.glob("*.py")))
    sources = [text for text in texts if b"compiled" in text or b"numba" in text]
    made_for = (llvmlite.__version__, llvm.get_process_triple(), _processor(), sources)
    name = f"simulator-{hashlib.sha256(repr(made_for).encode()).hexdigest()[:16]}.bin"
    folders = (os.environ.get("NUMBA_CACHE_DIR"), _FOLDER / "__pycache__", cache_folder())
    return [Path(folder, name) for folder in folders if folder]


def object_file(cache_files: list[Path]) -> bytes:
    """A read-only or full disk, or a damaged file, costs a compilation, and not the run."""
    for path in cache_files:
        with suppress(OSError):
            kept = path.read_bytes()
            digest, code = kept[:_DIGEST_BYTES], kept[_DIGEST_BYTES:]
            if hashlib.sha256(code).digest() == digest:
                return code
    code = _build()
    for path in cache_files:
        with suppress(OSError, OverlaceError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                temporary.write_bytes(hashlib.sha256(code).digest() + code)
            break
    return code


def _build() -> bytes:
    logging.getLogger("overlace").warning(
        "Compiling the simulator. This takes about 7 seconds. "
        "Later runs reuse it where it can be cached."
    )
    # The user's settings for numba are meant for the user's own code.
    environment = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    command = [sys.executable, "-P", "-m", "overlace.simulator.building"]
    built = subprocess.run(command, env=environment, capture_output=True)
    if built.returncode:  # The shortcuts use numba's internals, which a later release may change.
        built = subprocess.run([*command, NO_SHORTCUTS], env=environment, capture_output=True)
    if built.returncode:
        cause = built.stderr.decode(errors="replace").strip() or f"status {built.returncode}"
        raise OverlaceError(f"Cannot compile the simulator: {cause}")
    # Whatever a site's start-up scripts print comes before the last line.
    return bytes.fromhex(built.stdout.split()[-1].decode())
