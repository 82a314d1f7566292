import pytest
from typer.testing import CliRunner

from overlace.cli import app


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sch", ["schedule"]),
        ("analyze --dem", ["--demo"]),
        ("devices h200", ["h200", "h200-nvl"]),
        ("kernel counts.csv --device examples/fo", ["examples/four_kernels.toml"]),
        ("predict trace.json --change pi", ["pin", "pipeline"]),
        ("nested spmv graph.mtx --strategy me", ["merge_path"]),
        ("export trace.json --to p", ["perfetto", "parquet"]),
        ("calibrate --backend o", ["opencl"]),
    ],
)
def test_tab_completes(line, offered):
    request = {
        "_OVERLACE_COMPLETE": "complete_bash",
        "COMP_WORDS": f"overlace {line}",
        "COMP_CWORD": str(len(line.split())),
    }

    assert CliRunner().invoke(app, env=request, prog_name="overlace").output.split() == offered
