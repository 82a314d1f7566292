"""Builds HEAD, installs it into empty environments, and uses it there: `make package`."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")
CORE_COMMANDS = [
    "--version",
    "analyze --help",
    "analyze --demo --html report.html",
    "schedule examples/four_kernels.toml",
    "export examples/synthetic_training.json.gz --to parquet -o trace.parquet",
]
# What is refused without each extra.
EXTRAS = {
    "opencl": "calibrate --backend opencl",
    "cuda": "kernel examples/matmul.cu --device a100",
    "otf2": "export examples/synthetic_training.json.gz --to otf2 -o archive",
    "cluster": "analyze trace.parquet examples/synthetic_regression.json.gz --cluster local",
}
OPENCL_COMMANDS = [
    "nested spmv examples/power_law.mtx.gz --backend opencl -o product.txt",
    "record -o recording -- {python} examples/opencl_steps.py",
    "analyze recording --no-advice",
]


def run(*command: object, cwd: Path, status: int = 0, **variables: str) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words,
        cwd=cwd,
        env=os.environ | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=900,
    )
    if done.returncode != status:
        sys.exit(f"{shlex.join(words)} ended with {done.returncode}:\n{done.stdout}")
    return done.stdout


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "venv/bin/python"

    def install(self, *what: object) -> None:
        run(*UV, "pip", "install", "--python", self.python, *what, cwd=self.folder)

    def overlace(self, command: str, status: int = 0) -> str:
        words = [word.format(python=self.python) for word in command.split()]
        return run(self.python.with_name("overlace"), *words, cwd=self.folder, status=status)

    def advised_install(self, extra: str) -> list[str]:
        refusal = self.overlace(EXTRAS[extra], status=2)
        advice = re.search(rf"pip install 'overlace\[{extra}\]'", refusal)
        if not advice:
            sys.exit(f"The refusal does not say how to install {extra}:\n{refusal}")
        return shlex.split(advice[0])


def empty_environment(python: str, clone: Path) -> Environment:
    folder = Path(tempfile.mkdtemp(dir=clone.parent))
    run(*UV, "venv", "--seed", "--no-python-downloads", "--python", python, "venv", cwd=folder)
    shutil.copytree(clone / "examples", folder / "examples")
    return Environment(folder)


def use(environment: Environment) -> None:
    for command in CORE_COMMANDS:
        environment.overlace(command)
    advised = {extra: environment.advised_install(extra) for extra in EXTRAS}
    run(environment.python, "-m", *advised["opencl"], cwd=environment.folder)
    for command in OPENCL_COMMANDS:
        environment.overlace(command)
    if "overlace[tune]" not in environment.overlace(f"{OPENCL_COMMANDS[0]} --tune", status=2):
        sys.exit("The refusal of --tune does not name its extra.")
    if not (environment.folder / "product.txt").exists():
        sys.exit("nested only predicted, and ran no kernel.")


def check_types(environment: Environment) -> None:
    environment.install("mypy")
    uses = shutil.copy(ROOT / "tests/installed_types.py", environment.folder)
    run(environment.python, "-m", "mypy", "--strict", uses, cwd=environment.folder)


def check_cuda(python: str, clone: Path, wheel: Path) -> None:
    """The real CUDA packages on the stand-in driver: the oldest allowed, and the newest."""
    project = tomllib.loads((clone / "pyproject.toml").read_text())["project"]
    stand_in = clone / "tests/running/stand_in_driver.cpp"
    run("g++", "-shared", "-fPIC", "-std=c++17", stand_in, "-o", "libcuda.so.1", cwd=clone.parent)

    def expect(environment: Environment, driver: int, sm: int, *expected: str) -> None:
        printed = run(
            *(environment.python, clone / "tests/running/cuda_checks.py", environment.folder),
            cwd=environment.folder,
            LD_LIBRARY_PATH=str(clone.parent),
            STAND_IN_CUDA=str(driver),
            STAND_IN_SM=str(sm),
        )
        if lacking := [pattern for pattern in expected if not re.search(pattern, printed)]:
            sys.exit(f"Expected {lacking} of the CUDA backend, which printed:\n{printed}")
        print(f"{printed.splitlines()[0]}, driver {driver}, sm_{sm}: as expected", flush=True)  # noqa: T201

    def oldest(extra: str) -> Environment:
        environment = empty_environment(python, clone)
        environment.install(wheel)
        environment.install(
            "--resolution", "lowest-direct", *project["optional-dependencies"][extra]
        )
        return environment

    counted, ran = r"counts: sm_7\d True", r"plan: sm_\d+ 250000 24\.0"
    twelve = oldest("cuda12")
    expect(twelve, 12000, 60, r"nvrtc: 12\.5", counted, ran, r"nested: (6|11) strategies ran")
    expect(twelve, 13000, 100, r"plan: NVRTC 12\.5 cannot compile .*overlace\[cuda\]")
    twelve.install("--upgrade-package", "cuda-core", f"{wheel}[cuda12]", "cuda-toolkit==12.8.*")
    expect(twelve, 12080, 90, r"nvrtc: 12\.8", counted, ran, r"nested: (6|11) strategies ran")

    thirteen = oldest("cuda")
    expect(thirteen, 13000, 90, r"nvrtc: 13", counted, ran, "nested: 11 strategies ran")
    expect(thirteen, 13000, 70, counted, r"plan: .*\(sm_70\).*overlace\[cuda12\]")
    expect(thirteen, 12040, 90, counted, r"plan: .*driver 580.*overlace\[cuda12\]")
    # Following that advice leaves CUDA 13's wheels installed beside 12's.
    run(thirteen.python, "-m", "pip", "install", "overlace[cuda12]", cwd=thirteen.folder)
    expect(thirteen, 12040, 70, r"nvrtc: 12", counted, ran, "nested: 11 strategies ran")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="Interpreters, the oldest first.")
    parser.add_argument("--only-cuda", action="store_true", help="Check only CUDA's extras.")
    arguments = parser.parse_args()
    pythons = arguments.pythons
    with tempfile.TemporaryDirectory(prefix="overlace-package-") as name:
        clone = Path(name, "clone")
        run("git", "clone", ROOT, clone, cwd=ROOT)
        run(*UV, "build", "--python", sys.executable, cwd=clone)  # The wheel, from the sdist.
        (wheel,) = clone.glob("dist/*.whl")
        check_cuda(pythons[0], clone, wheel)
        if arguments.only_cuda:
            return
        ways = {"wheel": [wheel], "git URL": [f"git+{clone.as_uri()}"]}
        cases = [(python, way, what) for python in pythons for way, what in ways.items()]
        # Only what a file of requirements names counts as direct.
        lowest = ["--resolution", "lowest-direct", "-r", clone / "pyproject.toml", wheel]
        for python, way, what in [*cases, (pythons[0], "oldest dependencies", lowest)]:
            environment = empty_environment(python, clone)
            environment.install(*what)
            use(environment)
            if (python, way) == (pythons[0], "wheel"):
                check_types(environment)
            version = run(environment.python, "--version", cwd=ROOT).strip()
            print(f"{version}, {way}: works", flush=True)  # noqa: T201
        shutil.copytree(clone / "dist", ROOT / "dist", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
