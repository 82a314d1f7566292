import subprocess
from pathlib import Path

import pytest

from tests.recording.collected import PROGRAMS
from tests.system import need


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    need(Path("/usr/include/CL/cl.h").exists(), "ocl-icd-opencl-dev and pocl-opencl-icd")
    program = tmp_path_factory.mktemp("opencl") / "scenes"
    source = PROGRAMS / "opencl_scenes.c"
    subprocess.run(["cc", source, "-o", program, "-lOpenCL", "-pthread"], check=True)
    return program
