"""An output replaces only an earlier output of its own kind."""

import json
import os
import shutil
from pathlib import Path

import pytest
import scipy.sparse
from typer.testing import CliRunner

import overlace
from examples.pretend_gpu import PretendGpu
from overlace import OverlaceError
from overlace.cli import app
from overlace.formats.exports.own_traces import holds_prediction
from overlace.report.document import Document
from overlace.report.html.page import Page
from overlace.report.output_kinds import KINDS, check_replaceable
from tests.shared_data import shared

WORK = {"device": "a100", "op": [{"name": "only", "duration_us": 5}]}
MATRIX = scipy.sparse.csr_array([[1.5, 2e-30], [0, -3e20]])
PAGE = Page(Document(command="analyze"))
WRITERS = {
    "page": lambda source, path: overlace.analyze(source, html=path, advice=False),
    "prediction": lambda source, path: overlace.predict(source, save=path),
    "perfetto": lambda source, path: overlace.export(source, to="perfetto", output=path),
    "parquet": lambda source, path: overlace.export(source, to="parquet", output=path),
    "otf2": lambda source, path: overlace.export(source, to="otf2", output=path),
    "tau": lambda source, path: overlace.export(source, to="tau", output=path),
    "plan": lambda source, path: overlace.schedule(source, budget=1, plan=path),
    "plan_source": lambda source, path: overlace.schedule(source, budget=1, emit=path),
    "values": lambda source, path: overlace.nested(
        "spmv", MATRIX if source is WORK else source, output=path
    ),
}
# With a source that is absent, a refusal that names the output came before any work.
EVERY_WAY = {
    **WRITERS,
    "compare": lambda source, path: overlace.compare(source, source, html=path),
    "kernel": lambda source, path: overlace.kernel(source, html=path),
    "predict's page": lambda source, path: overlace.predict(source, html=path),
    "schedule's page": lambda source, path: overlace.schedule(source, html=path),
    "calibrate": lambda source, path: overlace.calibrate(backend=source, output=path),
    "Page.save": lambda source, path: PAGE.save(path),
}
USERS_FILES = {
    "rank0.json": json.dumps({"schemaVersion": 1, "traceEvents": []}),
    "index.html": '<!doctype html>\n<html lang="en">\n<title>My notes on overlace</title>',
    "work.toml": 'format = 1\ndevice = "a100"\n\n[[op]]\nname = "a"\nstream = 1\nduration_us = 5\n',
    "work.json": json.dumps({"format": 1, **WORK}, indent=2) + "\n",
    "gpu.toml": 'format = 1\nname = "Mine"\narchitecture = "sm_80"\n',
    "main.cu": '#include "plan.cu"  // A plan written by overlace\n',
    "edges.txt": "0 1\n1 2\n",
    "vector.txt": "1.0\n2.0\n",
    "labels.txt": "3\n0.5\n",
    "table.parquet": "PAR1 no footer PAR1",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """An output of each kind, under the kind's name."""
    folder = tmp_path_factory.mktemp("earlier")
    for kind, write in WRITERS.items():
        write(WORK, folder / kind)
    return folder


@pytest.mark.parametrize("way", EVERY_WAY)
def test_what_a_user_made_is_refused_before_any_work(way, tmp_path):
    for name, text in USERS_FILES.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("rank0.json")
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)

    for path in tmp_path.iterdir():
        with pytest.raises(OverlaceError, match=f"Cannot write .*{path.name}: it is"):
            EVERY_WAY[way]("absent", path)

    assert contents(tmp_path) == before
    assert (tmp_path / "link").is_symlink() and (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_gives_way_to_its_own_kind_alone(kind, earlier):
    WRITERS[kind](WORK, earlier / kind)

    for other in KINDS.keys() - {kind}:
        with pytest.raises(OverlaceError, match="Cannot write"):
            check_replaceable(earlier / kind, other)


def test_values_that_were_edited_are_the_users(tmp_path):
    WRITERS["values"](WORK, tmp_path / "values")
    (tmp_path / "values").write_text("1\n2\n")

    with pytest.raises(OverlaceError, match="would be overwritten"):
        WRITERS["values"](WORK, tmp_path / "values")


def test_a_device_node_is_refused():
    with pytest.raises(OverlaceError, match="it is a device"):
        check_replaceable(Path(os.devnull), "page")


def test_an_empty_file_is_written_and_a_link_to_it_stays(tmp_path):
    (tmp_path / "made_by_mktemp").touch()
    (tmp_path / "latest").symlink_to("made_by_mktemp")

    overlace.predict(WORK, save=tmp_path / "latest")

    assert (tmp_path / "latest").is_symlink()
    assert holds_prediction(tmp_path / "made_by_mktemp")


def test_the_export_of_a_prediction_is_an_export(earlier, tmp_path):
    for _ in range(2):
        overlace.export(earlier / "prediction", to="perfetto", output=tmp_path / "out.json.gz")

    assert holds_prediction(tmp_path / "out.json.gz")
    with pytest.raises(OverlaceError, match="not an earlier saved prediction"):
        overlace.predict(WORK, save=tmp_path / "out.json.gz")


@pytest.mark.parametrize("kind", ["prediction", "perfetto", "parquet", "plan"])
def test_an_output_that_is_an_input_is_still_an_input(kind, earlier):
    with pytest.raises(OverlaceError, match="is an input"):
        WRITERS[kind](earlier / kind, earlier / kind)


def test_an_export_that_is_read_through_its_folder_is_an_input(earlier, tmp_path):
    path = shutil.copy(earlier / "parquet", tmp_path / "run.parquet")

    with pytest.raises(OverlaceError, match="is an input"):
        overlace.export(tmp_path, to="parquet", output=path)


def test_a_prediction_is_saved_again_beside_its_source(saved, tmp_path):
    gpu = PretendGpu()
    gpu.launch("kernel", 100)
    saved(gpu)

    for _ in range(2):
        result = overlace.predict(tmp_path, save=tmp_path / "after.json")

    assert result.baseline_ns == overlace.predict(tmp_path / "run0.json").baseline_ns


@pytest.mark.parametrize(
    "words", [["analyze", "--html"], ["export", "--to", "parquet", "-o"], ["predict", "--save"]]
)
def test_a_glob_after_the_flag_costs_no_rank(words, tmp_path):
    for path in shared("cases/made/separate_ranks").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    before = contents(tmp_path)

    result = CliRunner().invoke(app, [*words, *map(str, sorted(before))])

    assert "rank0.json: it is not an earlier" in str(result.exception)
    assert contents(tmp_path) == before


def test_a_device_file_in_a_change_survives(tmp_path):
    device = shutil.copyfile(shared("released/59beb30/device.toml"), tmp_path / "d.toml")

    with pytest.raises(OverlaceError, match="would be overwritten"):
        overlace.predict(WORK, changes=f"device={device}", save=device)
    with pytest.raises(OverlaceError, match="would be overwritten"):
        overlace.compare(WORK, WORK, changes=f"device={device}", html=device)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("device.toml", "device"),
        ("plan.toml", "plan"),
        ("export.parquet", "parquet"),
        ("predicted.json.gz", "prediction"),
    ],
)
def test_what_the_release_wrote_is_known(name, kind):
    path = shared(f"released/59beb30/{name}")

    assert [key for key, k in KINDS.items() if not k.is_folder and k.recognises(path)] == [kind]


@pytest.mark.parametrize(
    "mine", ["rank-0/trace.json", "rank-0/run.json", "rank-0.json", ".replaced/rank-0/notes.txt"]
)
def test_force_replaces_only_a_recording(mine, tmp_path):
    (tmp_path / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / mine).write_text('{"mine": true}')

    with pytest.raises(OverlaceError, match="Choose another -o"):
        overlace.record("true", output=tmp_path, force=True)

    assert list(contents(tmp_path)) == [tmp_path / mine]
