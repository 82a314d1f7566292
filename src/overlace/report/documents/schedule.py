"""The document of `schedule`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

import polars as pl

from overlace.report.chart import Chart
from overlace.report.document import (
    Block,
    Choice,
    Choices,
    Document,
    Figure,
    Gap,
    Limits,
    Notes,
    Paragraph,
    Table,
    View,
    as_limited,
    text_table,
)
from overlace.report.html import charts
from overlace.report.words import with_interval
from overlace.scheduling.result import Schedule
from overlace.units import SECOND, counted, format_joules, format_ns

_LISTED = 12
_FRONT_COLUMNS = {
    "clock": "Front, MHz",
    "predicted_ns": "time",
    "energy_j": "energy",
    "peak_power_w": "peak",
}


def document(result: Schedule) -> Document:
    figures = [
        _figure(name, *figures, result.objective) for name, figures in _orders(result).items()
    ]
    figures.append(Figure("Lower bound on time", format_ns(result.lower_bound_ns), result.bound_by))
    if result.orders_compared > 1:
        figures.append(Figure("Percentile", f"{result.percentile:g}", "100 is best"))
    if result.run:
        figures.append(
            Figure("Measured time", format_ns(result.run.measured_ns), result.run.device)
        )
    return Document(
        command="schedule",
        title=result.source,
        subtitles=[result.device, f"{result.method} for {result.objective}"],
        blocks=list(_blocks(result)),
        first_limits=[Limits(rows=_LISTED)],
        figures=figures,
        charts=partial(_charts, result),
        timelines=result.timelines,
    )


def _orders(result: Schedule) -> dict[str, tuple[int, float | None]]:
    """The time and the energy of the plan, and of the orders that it is set against."""
    return {
        "Plan": (result.predicted_ns, result.energy_j),
        "As given": (result.given_ns, result.given_energy_j),
        "Serial": (result.serial_ns, result.serial_energy_j),
    }


def _figure(name: str, time_ns: int, energy_j: float | None, objective: str) -> Figure:
    """It leads with the objective."""
    time, energy = format_ns(time_ns), format_joules(energy_j)
    if energy_j is None or objective == "time":
        return Figure(f"{name}: time", time, "" if energy_j is None else energy)
    if objective == "energy":
        return Figure(f"{name}: energy", energy, f"in {time}")
    product = f"{energy_j * time_ns / SECOND:.3g} J s"
    return Figure(f"{name}: energy x time", product, f"{energy} in {time}")


def _blocks(result: Schedule) -> Iterator[Block]:
    times_ns = result.predicted_ns, result.low_ns, result.high_ns
    clocks = (
        [Paragraph(f"{result.clock} MHz. overlace never sets them.", "Clocks")]
        if result.clock
        else []
    )
    rounds = [
        Paragraph(f"{', '.join(launched.kernels)}. {launched.why}", f"Round {number}")
        for number, launched in enumerate(result.rounds, 1)
    ]
    interval = outcome = with_interval(*times_ns)
    if result.objective != "time":
        outcome = f"{format_joules(result.energy_j)} in {interval}"
    plan = Choice(
        title=f"The plan, on {counted(len(set(result.streams)), 'stream')}",
        scene="plan",
        before_ns=result.given_ns,
        times_ns=times_ns,
        outcome=outcome,
        is_for_time=result.objective == "time",
        details=[*clocks, *rounds[:_LISTED]],
    )
    yield Paragraph(result.verdict, style="verdict")
    yield Choices("Plan", [plan], views=View.PAGE)
    yield _times_table(result, interval)
    if result.orders_compared > 1:
        orders = counted(result.orders_compared, "launch order")
        among = f"all {orders}" if result.compared_all_orders else f"a sample of {orders}"
        yield Paragraph(f"Percentile {result.percentile:g} among {among}; 100 is best.")
    if not result.scope or result.front:
        yield from (replace(line, views=View.SCREENS) for line in clocks)
    yield from _moves(result)
    launches = pl.DataFrame({"name": result.order, "stream": result.streams})
    yield Table(
        "Launch order",
        launches.with_row_index("place", 1),
        {"name": "Launch", "stream": "stream"},
        {"place": "place"},
        length=as_limited,
        row_noun=("launch", "launches"),
        is_compact=True,
        views=View.DETAILED if result.scope else View.ALL,
    )
    for place, line in enumerate(rounds):
        yield replace(line, views=View.SCREENS if place < _LISTED else View.FULL)
    if len(rounds) > _LISTED:
        more = counted(len(rounds) - _LISTED, "more round")
        yield Paragraph(f"And {more}; --full lists them.", style="dim", views=View.FIRST)
    front, views = list(map(asdict, result.front)), View.ALL if len(result.front) > 1 else View.PAGE
    yield Table("Front", front, _FRONT_COLUMNS, is_compact=True, views=views)
    yield from (Gap(), Notes(result.notes))


def _moves(result: Schedule) -> Iterator[Block]:
    for number, move in enumerate(result.moves, 1):
        launches = counted(move.launches, "launch", "launches")
        gain = f"saves {format_ns(move.gain_ns)}{' more' if number > 1 else ''}"
        yield from (Gap(), Paragraph(f"{move.title} ({launches}): {gain}.", f"Move {number}"))
        for line in move.snippet.splitlines():
            yield Paragraph(f"  {line}", style="command")
    if result.outlook:
        yield from (Gap(), *map(Paragraph, result.outlook))
    if result.ceiling:
        yield Paragraph(f"  {result.ceiling.flag}", style="command", views=View.SCREENS)
        yield Paragraph(result.ceiling.flag, style="command", views=View.PAGE)


def _times_table(result: Schedule, planned: str) -> Table:
    rows = {
        name: [name, format_ns(time_ns), format_joules(energy_j)]
        for name, (time_ns, energy_j) in _orders(result).items()
    }
    rows["Plan"][1] = planned
    if run := result.run:
        rows["Plan"] += [format_ns(run.measured_ns), format_joules(run.energy_j)]
        rows["Serial"] += [format_ns(run.serial_measured_ns)]
    bound = [f"Bound ({result.bound_by})", format_ns(result.lower_bound_ns)]
    if result.recorded_ns is not None:
        rows["As given"] += [format_ns(result.recorded_ns)]
        if not result.moves and result.predicted_ns == result.given_ns and not result.front:
            del rows["Plan"]
        if result.serial_ns == result.given_ns:
            del rows["Serial"]
    scope = " ".join(str(word) for word in (result.scope, result.step) if word is not None)
    header = [scope.capitalize(), "predicted", "energy", "measured", "energy"]
    table = text_table(header, [*rows.values(), bound])
    return replace(table, title="Times", is_compact=True)


def _charts(result: Schedule) -> list[Chart]:
    marked = {
        name.lower(): (time_ns, energy_j)
        for name, (time_ns, energy_j) in _orders(result).items()
        if energy_j is not None
    }
    front = [(one.clock, one.predicted_ns, one.energy_j) for one in result.front]
    return charts.energy_front(front, marked) if marked else []
