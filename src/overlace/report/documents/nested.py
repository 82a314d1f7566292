"""The document of `nested`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from overlace.irregular.result import Factor, Nested, SizeRange, StrategyTime
from overlace.irregular.strategies import BLOCK, STRATEGIES, UNIFORM_LANES, WITH_CHILDREN
from overlace.report.document import (
    Block,
    Column,
    Document,
    Facts,
    Gap,
    Notes,
    Paragraph,
    SideBySide,
    Table,
    text_table,
)
from overlace.units import counted, format_ns, format_share

_NAMED = 3


def document(result: Nested) -> Document:
    return Document(
        title=result.source,
        subtitles=[result.algorithm, f"{result.device or 'no device'} ({result.backend})"],
        blocks=list(_blocks(result)),
    )


def _blocks(result: Nested) -> Iterator[Block]:
    sizes = result.sizes
    yield Paragraph(
        f"{counted(sizes.items, 'item')} in {counted(sizes.subtasks, 'subtask')}: a median of "
        f"{sizes.median:,.0f}, a mean of {sizes.mean:,.1f}, and at most {sizes.largest:,}. With a "
        f"thread for each, {format_share(result.busy_lane_share, 1)} of a warp's lanes would be busy."
    )
    items = Column("items", lambda row: format_share(row["items"], sizes.items))
    size_columns: dict[str, Column | str] = {
        "most_size": "Size up to",
        "subtasks": "subtasks",
        "items": items,
    }
    time_columns = {"strategy": "Strategy", "predicted_ns": "predicted", "measured_ns": "measured"}
    yield SideBySide(
        [
            Table("Sizes", list(map(asdict, result.distribution)), size_columns),
            Table("Strategies", list(map(_time_row, result.strategies)), time_columns),
        ]
    )
    yield Facts({"Strategy": f"{result.strategy}: {_mapping(result)}. {_times(result)}."})
    if len(result.groups) > 1:
        rows = [(*_shares(result, g), _shape(result.strategy, g)) for g in result.groups]
        yield text_table(["Sizes in group", "subtasks", "items", "shape"], rows)
    components = (
        f"{c.factors[0]} {format_share(c.variance_share, 1)}" for c in result.components[:_NAMED]
    )
    facts = {
        "Body": _body(result),
        "Choice set by": ", ".join(map(_factor, result.factors[:_NAMED])),
        "Times set by": ", ".join(map(_factor, result.subtask_factors[:_NAMED])),
        "Inputs vary in": ", ".join(components),
        "Model": result.model,
        "Wrote": ", ".join(_outermost(result.files)),
    }
    yield from (Gap(), Facts(facts), Notes(result.notes))


def _time_row(row: StrategyTime) -> dict[str, object]:
    """A measurement replaces the prediction."""
    return asdict(row) | ({} if row.measured_ns is None else {"predicted_ns": None})


def _times(result: Nested) -> str:
    if result.measured_ns is not None:
        times, passes = f"Measured {format_ns(result.measured_ns)}", result.passes or 1
    elif result.predicted_ns is not None:
        times = f"Predicted {format_ns(result.predicted_ns)} on the model's GPU"
        passes = result.predicted_passes
    else:
        return "Only a run on a device can give its time"
    return times + (f" for {passes:,} passes" if passes > 1 else "")


def _body(result: Nested) -> str:
    if result.priced_by == "code":
        return f"by its compiled code, an item costs about {result.body_cost:,.10g} of spmv's"
    is_predicted = any(row.measured_ns is None for row in result.strategies)
    return f"priced from the run of {result.strategy}" if result.device and is_predicted else ""


def _mapping(result: Nested) -> str:
    """What will run, which with one group is less than the strategy's name promises."""
    if len(result.groups) != 1 or result.strategy in UNIFORM_LANES:
        return STRATEGIES[result.strategy]
    if result.strategy in WITH_CHILDREN and result.groups[0].lanes == 1:
        return "every subtask is small, so it stays in the parent and no child is launched"
    return f"all subtasks form one group, with {_shape(result.strategy, result.groups[0])}"


def _outermost(files: list[str]) -> list[str]:
    """Files that share a folder, as those of --emit do, are named by it."""
    folders = Counter(str(Path(file).parent) for file in files)
    names = (
        f"{folders[folder]} files in {folder}" if folders[folder] > 1 else file
        for file, folder in ((file, str(Path(file).parent)) for file in files)
    )
    return list(dict.fromkeys(names))


def _shares(result: Nested, sizes: SizeRange) -> tuple[str, str, str]:
    least, most = sizes.least_size, sizes.most_size
    return (
        f"{least:,} to {most:,}" if most > least else f"{least:,}",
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
