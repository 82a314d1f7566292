"""What a wheel holds. `make package` installs one, which takes minutes."""

import gzip
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"


def test_the_wheel_holds_every_file_of_the_package_and_no_other(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    names = set(zipfile.ZipFile(wheel).namelist())

    files = (path for path in SOURCE.glob("overlace/**/*") if path.is_file())
    wanted = {
        path.relative_to(SOURCE).as_posix() for path in files if "__pycache__" not in path.parts
    }
    assert {name for name in names if ".dist-info/" not in name} == wanted
    assert "overlace/py.typed" in names
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


def test_the_demo_is_the_example():
    demo = SOURCE / "overlace/api/synthetic_demo.json.gz"
    example = ROOT / "examples/synthetic_finetuning.json.gz"

    assert gzip.decompress(demo.read_bytes()) == gzip.decompress(example.read_bytes())
