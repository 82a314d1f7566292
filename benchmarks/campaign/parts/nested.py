"""Times every strategy for a sparse product beside cuSPARSE, on generated graphs."""

import importlib.util
import sys

from benchmarks.campaign.part import Context, Part
from benchmarks.campaign.runner import PROJECT_ROOT


def run(context: Context) -> None:
    sys.path.insert(0, str(PROJECT_ROOT / "src"))  # A GPU node has no installed overlace.
    from benchmarks.campaign.irregular.measuring import measure

    has_forests = importlib.util.find_spec("sklearn") is not None
    if not has_forests:
        context.append("tuning", {"skipped": "scikit-learn is not installed"})
    measure(context, tunes=has_forests)


PART = Part("nested", "strategies for nested loops beside cuSPARSE", 240, run, is_on_request=True)
