"""What `schedule` returns."""

from dataclasses import dataclass, field

from overlace.result import PagedResult
from overlace.scheduling.ceiling import Ceiling
from overlace.scheduling.clocks import FrontPoint
from overlace.scheduling.snippets import Move
from overlace.scheduling.symbiotic import Round


@dataclass(frozen=True, slots=True, kw_only=True)
class Measured:
    """The plan, run for real."""

    measured_ns: int
    serial_measured_ns: int
    energy_j: float | None
    backend: str
    device: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Schedule(PagedResult):
    """A launch order, its streams and its clocks. docs/reference.md describes each field.

    >>> result = overlace.schedule("examples/four_kernels.toml", streams=1, budget=10)
    >>> len(result.order), len(set(result.streams))
    (4, 1)
    """

    source: str
    device: str
    method: str
    objective: str
    order: list[str]
    streams: list[int]
    clock: str | None  # This, the energies and the power are None where they are unknown.
    predicted_ns: int
    low_ns: int
    high_ns: int
    energy_j: float | None
    peak_power_w: float | None
    given_ns: int
    given_energy_j: float | None
    serial_ns: int
    serial_energy_j: float | None
    lower_bound_ns: int
    bound_by: str
    percentile: float = 100.0
    orders_compared: int = 1
    compared_all_orders: bool = False
    is_worth_it: bool
    verdict: str
    rounds: list[Round] = field(default_factory=list)
    front: list[FrontPoint]
    simulations: int
    was_interrupted: bool
    measured_ns: int | None = None
    run: Measured | None = None
    notes: list[str]
    outside_ns: int | None = None  # For one trace.
    # The rest is for a search on one trace.
    scope: str | None = None
    step: int | None = None
    recorded_ns: int | None = None
    host_ns: int | None = None
    moves: list[Move] = field(default_factory=list)
    ceiling: Ceiling | None = None
    graph_ns: int | None = None
    outlook: list[str] = field(default_factory=list)
