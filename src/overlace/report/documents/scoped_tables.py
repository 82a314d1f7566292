"""What the tables of an analysis share: their scope, and the least time worth a line."""

from functools import partial

from overlace.analysis.breakdown import gpus_summed
from overlace.job.results import Analysis
from overlace.report.document import (
    Table,
    View,
)

NOTABLE_SHARE = 0.03
detailed_table = partial(Table, views=View.DETAILED)


class ScopedTables:
    """The times are the JSON's, in the result's scope."""

    def __init__(self, result: Analysis) -> None:
        self.result, self.column = result, result.scope.column
        self.time = result.scope.time_column
        self.span_ns = max(result.devices["span_ns"], default=0)
        self.notable_ns = NOTABLE_SHARE * (result.steps.median_ns if result.steps else self.span_ns)
        self.gpu_count = round(gpus_summed(result.devices, result.scope))
        self.caption = f"Times are those of the {result.scope.noun}, unless they say 'in all'."

    def summed(self, words: str) -> str:
        return f"{words}, on {self.gpu_count:,} GPUs" if words and self.gpu_count > 1 else words
