import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import overlace
from examples.pretend_gpu import PretendGpu
from examples.synthetic_training import PATH
from overlace.cli import app


def run(*arguments, **environment):
    command = [sys.executable, "-m", "overlace", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_json_is_what_the_functions_return():
    analysis = run("analyze", PATH, "--by", "operator", "--json")
    prediction = run("predict", PATH, "--change", "graph", "--change", "pin", "--json")

    assert json.loads(analysis.stdout) == overlace.analyze(PATH, by="operator").to_dict()
    assert (
        json.loads(prediction.stdout) == overlace.predict(PATH, changes=["graph + pin"]).to_dict()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("analyze", PATH.with_name("synthetic_traning.json.gz")), f'Did you mean "{PATH.name}"?'),
        (("analyze", PATH, "--by", "modul"), 'Did you mean "module"?'),
        (("predict", PATH, "--change", "fast"), "Unknown change"),
        (("predict", PATH, "--save", PATH), "would be overwritten"),
        (("predict", PATH, "--save", PATH.parent / "absent" / "x.json"), "Cannot write"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(arguments, message):
    result = run(*arguments)

    # On a slow machine, lines of progress come first.
    *progress, error = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert all(line.endswith("...") for line in progress)
    assert message in error


def test_outputs_are_checked_before_the_source_is_read(tmp_path):
    for arguments, message in (
        (["analyze", "absent", "--html", tmp_path], "it is a folder"),
        (["kernel", "absent", "--html", tmp_path / "no" / "x"], "there is no folder"),
        (["predict", "absent", "--save", "x", "--html", "./x"], "would both write"),
        (["schedule", "absent", "--plan", "x", "--emit", "x"], "would both write"),
    ):
        assert message in str(CliRunner().invoke(app, list(map(str, arguments))).exception)


def test_every_file_written_is_named(tmp_path):
    page, saved = str(tmp_path / "a.html"), str(tmp_path / "a.json")

    predicted = CliRunner().invoke(app, ["predict", str(PATH), "--save", saved, "--html", page])
    compared = CliRunner().invoke(app, ["compare", str(PATH), saved, "--markdown", "--html", page])

    assert predicted.stderr.endswith(f"Wrote {saved}.\nWrote {page}.\n")
    assert compared.stderr.endswith(f"Wrote {page}.\n")


def test_names_from_a_trace_stay_text(saved):
    gpu = PretendGpu()
    with gpu.range("\x1b[2J"):
        gpu.launch("[bold]x[/red]\x1b]0;y", 100)

    result = run("analyze", saved(gpu), "--full", "--by", "range", PYTHONIOENCODING="ascii")

    assert "[bold]x[/red]\\x1b]0;y" in result.stdout
    assert "\x1b" not in result.stdout


def test_help_loads_no_heavy_library():
    check = "import sys, overlace.cli; print({'polars', 'numpy', 'numba'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
