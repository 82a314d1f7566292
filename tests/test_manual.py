"""The manual's examples are run, and must print what it shows."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import overlace

ROOT = Path(__file__).parents[1]
SESSIONS = [
    pytest.param(command, shown, id=f"{page.name}: {command}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
    for command, shown in re.findall(r"^\$ (overlace .*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
]


@pytest.mark.parametrize(("command", "shown"), SESSIONS)
def test_a_command_prints_what_the_manual_shows(command, shown):
    printed = subprocess.check_output(
        [sys.executable, "-m", *shlex.split(command)], cwd=ROOT, text=True
    )

    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("name", dir(overlace))
def test_a_public_name_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    finder = doctest.DocTestFinder(recurse=False)
    (example,) = finder.find(getattr(overlace, name), globs={"overlace": overlace})

    assert doctest.DocTestRunner().run(example).failed == 0
    assert example.examples
