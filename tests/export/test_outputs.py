"""An export never costs the user a file."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import overlace
from overlace.cli import app
from overlace.formats.writers import tau
from tests.export.awkward_trace import awkward_trace
from tests.shared_data import shared

FORMATS = ["perfetto", "parquet", "otf2", "tau"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("to", FORMATS)
def test_an_earlier_export_is_replaced(to, tmp_path):
    overlace.export(awkward_trace(), to=to, output=tmp_path / "out")
    before = contents(tmp_path)
    other = {"device": "a100", "op": [{"name": "only", "duration_us": 5}]}

    overlace.export(other, to=to, output=tmp_path / "out")
    assert contents(tmp_path) != before
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize(
    "target", ["", "traces.otf2", "traces.def", "traces", "traces/0.evt", ".."]
)
def test_inputs_survive(to, target, tmp_path):
    archive = shutil.copytree(shared("traces/otf2/cuda_2_ranks"), tmp_path / "archive")

    with pytest.raises(overlace.OverlaceError, match="an input"):
        overlace.export(archive / "traces.otf2", to=to, output=archive / target)


@pytest.mark.parametrize("to", ["otf2", "tau"])
def test_a_folder_with_other_files_survives(to, tmp_path):
    overlace.export(awkward_trace(), to=to, output=tmp_path)
    (tmp_path / "thesis.tex").write_text("mine")

    with pytest.raises(overlace.OverlaceError, match="Name a new folder"):
        overlace.export(awkward_trace(), to=to, output=tmp_path)


def test_a_failed_run_leaves_the_old_folder_whole(tmp_path, monkeypatch):
    overlace.export(awkward_trace(), to="tau", output=tmp_path / "out")
    before = contents(tmp_path)

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tau, "_profile", disk_full)
    with pytest.raises(overlace.OverlaceError, match="No space"):
        overlace.export(awkward_trace(), to="tau", output=tmp_path / "out")
    assert contents(tmp_path) == before


def test_a_wrong_format_suggests_the_nearest(tmp_path):
    with pytest.raises(overlace.OverlaceError, match='Did you mean "perfetto"'):
        overlace.export(awkward_trace(), to="perfeto", output=tmp_path / "out")


def test_the_command_prints_what_the_function_returns(tmp_path):
    source, output = shared("traces/nvprof/gtx950_2_streams.csv"), tmp_path / "out"

    words = ["export", str(source), "--to", "tau", "-o", str(output), "--json"]
    printed = json.loads(CliRunner().invoke(app, words).stdout)

    assert printed == overlace.export(source, to="tau", output=output).to_dict()
