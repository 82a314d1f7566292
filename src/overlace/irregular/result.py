"""What `nested` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from overlace.errors import OverlaceError
from overlace.irregular.sizes import SizeSummary
from overlace.result import Result


@dataclass(frozen=True, slots=True, kw_only=True)
class Factor:
    name: str
    value: float | None  # This input's. None for a factor of single subtasks.
    importance: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Component:
    variance_share: float
    factors: list[str]  # Those that weigh most in it.


@dataclass(frozen=True, slots=True, kw_only=True)
class SizeRange:
    least_size: int
    most_size: int
    subtasks: int
    items: int
    lanes: int | None = None  # In a group: the threads that share each subtask.


@dataclass(frozen=True, slots=True, kw_only=True)
class StrategyTime:
    strategy: str
    predicted_ns: int | None
    measured_ns: int | None
    groups: list[SizeRange]


@dataclass(frozen=True, kw_only=True, eq=False)
class Nested(Result):
    """A nested loop's strategy, why it was chosen, and the plan that runs it again.

    >>> result = overlace.nested("spmv", "examples/power_law.mtx.gz", strategy="thread")
    >>> result.strategy, result.values.shape
    ('thread', (2000,))
    """

    algorithm: str
    source: str
    backend: str  # The language of the kernels.
    device: str | None  # None: nothing ran.
    model: str
    strategy: str
    priced_by: str | None  # "run", "code", or "model" for spmv. None: no time can be given.
    body_cost: float | None  # Of an item, in items of spmv. None where it ran.
    predicted_ns: int | None
    measured_ns: int | None
    predicted_passes: int
    passes: int | None
    choice_ns: int | None  # None without a device, where equal input gives equal output.
    setup_ns: int | None  # Uploading, compiling and laying out.
    sizes: SizeSummary
    distribution: list[SizeRange]
    busy_lane_share: float
    groups: list[SizeRange]
    strategies: list[StrategyTime]
    factors: list[Factor]
    subtask_factors: list[Factor]
    components: list[Component]
    files: list[str]
    notes: list[str]
    _values: Any = field(default=None, repr=False)
    _run: Callable[..., Any] | None = field(default=None, repr=False)
    _written: Callable[[], dict[str, Any]] = field(default=dict, repr=False)

    @property
    def written(self) -> dict[str, Any]:
        """Every array that the loop writes, by name, as the latest run left it."""
        return self._written()

    @property
    def values(self) -> Any:
        """One for each row or vertex; None without a device."""
        return self._values

    def run(self, **inputs: Any) -> Any:
        """Run the same plan again, with another `vector` or `source`, or a loop's own arrays."""
        if self._run is None:
            raise OverlaceError("No device was found, so there is no plan to run.")
        return self._run(**inputs)
