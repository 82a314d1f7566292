"""The manual's examples are run, and must print what it shows."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import overlace
from overlace.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
SESSIONS = [
    pytest.param(command, shown, id=f"{page.name}: {command}")
    for page in PAGES
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)
    for command, shown in re.findall(r"^\$ (overlace .*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
]


def run_here(command):
    """In this process, which saves the seconds of starting one."""
    result = CliRunner().invoke(app, shlex.split(command, comments=True)[1:], env={"COLUMNS": "80"})
    assert result.exit_code == 0, result.exception or result.stderr
    return result.stdout


@pytest.mark.parametrize(("command", "shown"), SESSIONS)
def test_a_command_prints_what_the_manual_shows(command, shown, monkeypatch):
    monkeypatch.chdir(ROOT)
    printed = run_here(command)

    assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def examples_of(page, language):
    """A comment before a block says why it cannot run here."""
    return re.findall(rf"(?<!-->\n)^```{language}\n(.*?)```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples_of(page, "(?:sh|python)")],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(*words):
        ran = subprocess.run(words, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr

    for line in "".join(examples_of(page, "sh")).splitlines():
        if re.match("overlace (analyze|predict|export|nested) ", line):
            run_here(line)
        else:
            run("sh", "-ec", line)
    if program := "".join(examples_of(page, "python")):
        run(sys.executable, "-c", program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", dir(overlace))
def test_a_public_name_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    finder = doctest.DocTestFinder(recurse=False)
    (example,) = finder.find(getattr(overlace, name), globs={"overlace": overlace})

    assert doctest.DocTestRunner().run(example).failed == 0
    assert example.examples


def test_the_readmes_figures_are_those_of_the_generated_table():
    generated = (ROOT / "docs/accuracy.md").read_text()
    rows = re.findall(r"^\| (.*?) \| ([\d.]+)% \| ([\d.]+)% \|", PAGES[0].read_text(), re.M)

    assert rows
    for name, *medians in rows:
        errors = "".join(rf" [\d.]+ / {median} / [\d.]+ \|" for median in medians)
        assert re.search(rf"\| {re.escape(name)} \|.*\|{errors}", generated), name


def test_the_reference_names_every_flag():
    reference = (ROOT / "docs/reference.md").read_text()

    for name, command in typer.main.get_command(app).commands.items():
        row = "".join(re.findall(rf"^\| `{name}` \|.*", reference, re.M))
        flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
        assert flags - set(re.findall(r"--[\w-]+", row)) <= {"--json", "--advice"}, name
