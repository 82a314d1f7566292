"""A cache that cannot be written fails no run. A file in a folder's place stops root too."""

import importlib.util
import os
import stat
from pathlib import Path

import pytest
import scipy.sparse
from numba.core import config

import overlace
from overlace.backends.opencl_devices import avoid_unwritable_caches
from overlace.files import cache_folder, private_folder
from overlace.irregular import tuning
from overlace.irregular.model import default_model
from overlace.recording.compiling import built_collector
from overlace.simulator import machine_code

KERNEL = """
from overlace.trace.compile_cache import cached_njit

@cached_njit
def double(number):
    return 2 * number
"""


@pytest.fixture
def unwritable_home(tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(config, "CACHE_DIR", "")


def compiled_in(folder):
    (folder / "kernel.py").write_text(KERNEL)
    spec = importlib.util.spec_from_file_location("kernel", folder / "kernel.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.double


def test_code_is_compiled_without_any_cache(unwritable_home, tmp_path):
    (tmp_path / "__pycache__").touch()

    assert compiled_in(tmp_path)(21) == 42


def test_a_damaged_cache_is_passed_over(unwritable_home, tmp_path):
    compiled_in(tmp_path)(1)
    (index,) = tmp_path.glob("__pycache__/*.nbi")
    index.write_bytes(b"")

    assert compiled_in(tmp_path)(21) == 42


def test_the_simulator_is_kept_in_the_first_writable_place_and_mended(tmp_path, monkeypatch):
    builds = iter([b"first", b"second", b"third"])
    monkeypatch.setattr(machine_code, "_build", lambda: next(builds))
    (tmp_path / "install").touch()
    places = unwritable, writable = [tmp_path / name / "code" for name in ("install", "cache")]

    assert [machine_code.object_file(places) for _ in range(2)] == [b"first", b"first"]
    writable.write_bytes(writable.read_bytes()[:-1])
    assert [machine_code.object_file(places) for _ in range(2)] == [b"second", b"second"]
    assert machine_code.object_file([unwritable]) == b"third"


def test_a_collector_is_built_where_no_other_user_can_write(unwritable_home):
    library = built_collector("ranges")

    assert library.read_bytes().startswith(b"\x7fELF")
    assert stat.S_IMODE(library.parent.stat().st_mode) == 0o700


def test_a_user_without_a_home_gets_no_cache_in_the_current_folder(monkeypatch):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(Path, "home", no_home)

    assert cache_folder().parent == Path(os.devnull)


def test_opencl_gets_another_cache(unwritable_home, monkeypatch):
    monkeypatch.setattr(os, "environ", {"HOME": os.environ["HOME"]})

    avoid_unwritable_caches()

    assert os.environ["POCL_CACHE_DIR"] == str(private_folder())
    assert os.environ["PYOPENCL_NO_CACHE"] == "1"


def test_tuning_serves_its_own_run_without_a_cache(tmp_path, monkeypatch):
    (tmp_path / "overlace").touch()
    matrix = scipy.sparse.csr_array([[1.0, 2.0], [0.0, 3.0]])
    overlace.nested("spmv", matrix, backend="opencl")  # OpenCL keeps its usual cache.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "tune", lambda executor: default_model(True))

    result = overlace.nested("spmv", matrix, backend="opencl", tune=True)

    assert result.values.tolist() == [3, 3]
    assert any("serves this run only" in note for note in result.notes)
