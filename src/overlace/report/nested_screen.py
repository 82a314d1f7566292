"""The screen of `nested`."""

from collections.abc import Iterator

from rich.console import Console, RenderableType

from overlace.irregular.strategies import BLOCK, STRATEGIES, WITH_CHILDREN
from overlace.report.nested_report import Factor, Nested, SizeRange
from overlace.report.terminal import hanging, plain, show, table
from overlace.units import counted, format_ns, format_share

_NAMED_FACTORS = 4


def show_nested(console: Console, result: Nested) -> None:
    show(console, _screen(result))


def _screen(result: Nested) -> Iterator[RenderableType]:
    sizes, device = result.sizes, result.device or "no device"
    yield plain(f"{result.source} · {result.algorithm} · {device} ({result.backend})", "bold")
    yield ""
    yield plain(
        f"{counted(sizes.subtasks, 'subtask')} hold {counted(sizes.items, 'item')}: a median of "
        f"{sizes.median:,.0f}, a mean of {sizes.mean:,.1f}, and at most {sizes.largest:,}. With a "
        f"thread for each, {format_share(result.busy_lane_share, 1)} of a warp's lanes would be busy."
    )
    yield ""
    yield table(["Size", "subtasks", "items"], (_shares(result, r) for r in result.distribution))
    yield ""
    times = f"Predicted {format_ns(result.predicted_ns)}"
    times += f" for {result.predicted_passes:,} passes" * (result.predicted_passes > 1)
    if result.measured_ns is not None:
        times += f", measured {format_ns(result.measured_ns)}"
        times += f" for {result.passes:,}" * (result.passes != 1 or result.predicted_passes > 1)
    yield hanging(
        "Strategy  ", plain(f"{result.strategy}: {STRATEGIES[result.strategy]}. {times}."), "bold"
    )
    if len(result.groups) > 1:
        rows = ((*_shares(result, g), _shape(result.strategy, g)) for g in result.groups)
        yield from ("", table(["Group", "subtasks", "items", "shape"], rows))
    yield ""
    has_times = result.measured_ns is not None
    yield table(
        ["Strategy", "predicted", *["measured"] * has_times],
        (
            (
                s.strategy,
                format_ns(s.predicted_ns),
                *[format_ns(s.measured_ns or 0) if s.measured_ns else ""] * has_times,
            )
            for s in result.strategies
        ),
    )
    yield ""
    for lead, factors in (
        ("The choice turns on  ", result.factors),
        ("A subtask's time on  ", result.subtask_factors),
    ):
        if factors:
            yield hanging(lead, plain(", ".join(map(_factor, factors[:_NAMED_FACTORS]))), "bold")
    components = (
        f"{' with '.join(c.factors)} {format_share(c.variance_share, 1)}" for c in result.components
    )
    yield hanging("Inputs differ in     ", plain("; ".join(list(components)[:3])), "bold")
    yield hanging("Model                ", plain(result.model), "bold")
    if result.files:
        yield hanging("Wrote                ", plain(", ".join(result.files)), "bold")
    for note in result.notes:
        yield hanging("Note: ", plain(note), "bold")


def _shares(result: Nested, sizes: SizeRange) -> tuple[str, str, str]:
    least, most = sizes.least_size, sizes.most_size
    return (
        f"{least:,}" + f" to {most:,}" * (most > least),
        f"{sizes.subtasks:,} ({format_share(sizes.subtasks, result.sizes.subtasks)})",
        format_share(sizes.items, result.sizes.items),
    )


def _shape(strategy: str, group: SizeRange) -> str:
    lanes = group.lanes or 1
    if lanes == 1 and strategy in WITH_CHILDREN:
        return "in the parent"
    return f"{counted(lanes, 'thread') if lanes < BLOCK else counted(lanes // BLOCK, 'block')} each"


def _factor(factor: Factor) -> str:
    return f"{factor.name} {format_share(factor.importance, 1)}"
