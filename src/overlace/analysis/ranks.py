"""How a job's ranks differ, what their collectives cost, and who holds them up."""

from dataclasses import dataclass

import polars as pl

from overlace.program.scope import SPAN, STEP, Scope
from overlace.trace.frameworks.communication import RING_PASSES
from overlace.trace.ranks.exchanges import ON_HOST
from overlace.units import SECOND, US, format_ns, format_share

FIGURES = ("step_ns", "compute_ns", "copy_ns", "communication_ns", "idle_ns", "waiting_ns")
RANKS = pl.Schema(
    {"rank": pl.Int64(), "source": pl.String()}
    | dict.fromkeys(("span_ns", *FIGURES, "caused_wait_ns", "clock_offset_ns"), pl.Int64())
)
SPREAD = pl.Schema(
    {"figure": pl.String()}
    | dict.fromkeys(("min_ns", "median_ns", "max_ns", "min_rank", "max_rank"), pl.Int64())
)
COLLECTIVES = pl.Schema(
    {"name": pl.String(), "on": pl.String()}
    | dict.fromkeys(
        ("members", "count", "matched_count", "bytes", "sum_ns", "transfer_ns", "wait_ns"),
        pl.Int64(),
    )
    | {"step_transfer_ns": pl.Int64(), "step_wait_ns": pl.Int64(), "bus_bytes_per_s": pl.Float64()}
    | dict.fromkeys(("bus_is_lower_bound", "holds_waiting"), pl.Boolean())
    | {"best_bus_bytes_per_s": pl.Float64(), "best_bytes": pl.Int64()}
)

_WEIGHTS = {SPAN: pl.lit(1), STEP: pl.col("weight")}  # Of an exchange, in each scope's figures.
_NOTABLE_WAIT = 0.02  # Of the step.
_STANDS_OUT = 1.5  # Times the wait that the next rank causes.
_RATED_BYTES = 65536  # A smaller collective is bound by latency, so its bandwidth means nothing.
_MOST_LATENCY_NS = 50 * US  # For each member of such a collective, even over TCP.
_HELD_UP = 5  # Times its usual transfer.
_LARGE_BYTES = 2**23  # From here on, a collective comes near its link's rate.


@dataclass(frozen=True, slots=True, kw_only=True)
class Straggler:
    rank: int
    last_share: float  # Of its collectives and messages, those that it reached last.
    caused_wait_ns: int  # The others' mean wait for it, in a step or else in the span.
    cause: str


def _with_tails_as_waits(exchanges: pl.DataFrame) -> pl.DataFrame:
    """So few bytes cannot take far longer than usual: the collective was held up, as on a shared GPU."""
    transfer_ns = pl.col("transfer_ns")
    is_small = pl.col("bytes").lt(_RATED_BYTES) & pl.col("device").ne(ON_HOST) & pl.col("awaits")
    most_ns = _MOST_LATENCY_NS * pl.col("members").fill_null(pl.len().over("match_id"))
    quick_ns = transfer_ns.filter(is_small).quantile(0.25, "lower").over("channel", "bytes")
    usual_ns = pl.min_horizontal(quick_ns.cast(pl.Int64), most_ns)
    is_held = is_small & (transfer_ns > pl.max_horizontal(_HELD_UP * usual_ns, most_ns))
    tail_ns = pl.when(is_held).then(transfer_ns - usual_ns).otherwise(0)
    return exchanges.with_columns(transfer_ns - tail_ns, pl.col("wait_ns") + tail_ns)


def collective_table(exchanges: pl.DataFrame, job_ranks: int = 0) -> pl.DataFrame:
    """Times are a rank's mean."""
    is_matched, members = pl.col("match_id").is_not_null(), pl.col("members")
    largest_match = pl.when(is_matched).then("match_size").max().over("channel")
    sized = (
        _with_tails_as_waits(exchanges)
        .with_columns(match_size=pl.len().over("match_id"))
        .with_columns(
            members.fill_null(largest_match).cast(pl.Int64),
            may_lack_members=members.is_null() & (pl.col("rank").n_unique() < job_ranks),
            on=pl.when(device=ON_HOST).then(pl.lit("host")).otherwise(pl.lit("device")),
        )
    )
    # As nccl-tests count it: the bytes that each rank's link must carry.
    rings = pl.col("name").replace_strict(RING_PASSES, default=None, return_dtype=pl.Int64)
    bus_factor = pl.when(rings.is_null()).then(1.0).otherwise(rings * (members - 1) / members)
    is_rated = (
        pl.col("bytes").ge(_RATED_BYTES)
        & (pl.col("awaits") | ~is_matched)
        & (pl.col("name") != "send")
    )
    # The wait for an absent rank, or in a collective that is not matched, counts as transfer.
    lacks_members = (pl.col("match_size") < members) | pl.col("may_lack_members")
    holds_waiting = ~is_matched | (lacks_members & (pl.col("name") != "receive"))
    ranks = pl.struct("rank", "process", "device").n_unique()
    bus_bytes = (pl.col("bytes") * bus_factor).filter(is_rated).sum()
    rated_ns = pl.col("transfer_ns").filter(is_rated).sum().clip(1)
    # A message that was posted early, or a pipeline's send, says nothing of when its bytes moved.
    is_timed = (pl.col("end_ns") - pl.col("waits_from_ns")) * 2 >= pl.col("transfer_ns")
    is_timed &= pl.col("name").is_in([*RING_PASSES, "broadcast", "receive"])
    is_large = is_rated & is_timed & pl.col("bytes").ge(_LARGE_BYTES) & pl.col("transfer_ns").gt(0)
    rates = (pl.col("bytes") * bus_factor * SECOND / pl.col("transfer_ns")).filter(is_large)
    recurs = is_large.sum() > ranks  # A first call also sets up its connections.
    table = sized.group_by("name", "on", "members").agg(
        count=pl.len() / ranks,
        matched_count=is_matched.sum() / ranks,
        bytes=pl.when(pl.col("bytes").count() > 0).then(pl.col("bytes").sum() / ranks),
        sum_ns=(pl.col("end_ns") - pl.col("start_ns")).sum() / ranks,
        **{
            scope.column(name): pl.when(is_matched.any() & weight.gt(0).any()).then(
                (pl.col(name) * weight).sum() / ranks
            )
            for scope, weight in _WEIGHTS.items()
            for name in ("transfer_ns", "wait_ns")
        },
        bus_bytes_per_s=pl.when(is_rated.any()).then(bus_bytes * SECOND / rated_ns),
        bus_is_lower_bound=pl.when(is_rated.any()).then((is_rated & holds_waiting).any()),
        holds_waiting=holds_waiting.mean() > 0.5,
        best_bus_bytes_per_s=pl.when(recurs).then(rates.max()),
        best_bytes=pl.when(recurs).then(pl.col("bytes").filter(is_large).sort_by(rates).last()),
    )
    table = table.with_columns(pl.col(pl.Float64).round()).select(COLLECTIVES.names())
    return table.cast(COLLECTIVES).sort(-pl.col("sum_ns"), "name", "on", "members")


def waits_by_rank(exchanges: pl.DataFrame, scope: Scope) -> pl.DataFrame:
    """How long each rank waits, and how long the others wait for it, as their mean."""
    wait_ns = pl.col("wait_ns") * _WEIGHTS[scope]
    matched = exchanges.drop_nulls("match_id").with_columns(wait_ns=wait_ns)
    blame = pl.col("is_last") / pl.col("is_last").sum().over("match_id")
    matched = matched.with_columns(
        caused_ns=blame * pl.col("wait_ns").sum().over("match_id"),
        others=(pl.len() - 1).over("match_id"),
        partner=pl.col("rank").cast(pl.Int64).sum().over("match_id") - pl.col("rank"),
    )
    # A rank holds up its largest group, or all its point-to-point partners.
    others = pl.max_horizontal(
        pl.col("others").max(), pl.col("partner").filter(pl.col("others") == 1).n_unique()
    )
    gpus = pl.col("device").filter(pl.col("device") != ON_HOST).n_unique().clip(1)
    return matched.group_by(pl.col("rank").cast(pl.Int64)).agg(
        waiting_ns=(pl.col("wait_ns").sum() / gpus).round(),
        caused_wait_ns=(pl.col("caused_ns").sum() / others / gpus).round(),
        last_share=pl.col("is_last").mean(),
    )


def spread_table(ranks: pl.DataFrame) -> pl.DataFrame:
    rows = []
    for figure in ("span_ns", *FIGURES):
        known = ranks.drop_nulls(figure).sort(figure, "rank")
        if known.height and known[figure][-1]:
            times_ns, order = known[figure], known["rank"]
            middle_ns = (times_ns[known.height // 2] + times_ns[(known.height - 1) // 2]) // 2
            name = figure.removesuffix("_ns")
            rows.append((name, times_ns[0], middle_ns, times_ns[-1], order[0], order[-1]))
    return pl.DataFrame(rows, schema=SPREAD, orient="row")


def find_straggler(ranks: pl.DataFrame, waits: pl.DataFrame) -> Straggler | None:
    ordered = ranks.drop_nulls("caused_wait_ns").sort(-pl.col("caused_wait_ns"), "rank")
    if ordered.height < 2:
        return None
    worst, others = ordered.row(0, named=True), ordered[1:]
    whole_ns = worst["step_ns"] or worst["span_ns"] or 0
    least_ns = max(_NOTABLE_WAIT * whole_ns, _STANDS_OUT * others["caused_wait_ns"][0])
    if worst["caused_wait_ns"] <= least_ns:
        return None
    words = {
        "compute_ns": "its kernels take",
        "copy_ns": "its copies take",
        "idle_ns": "its GPU idles",
    }
    excess_ns = {
        figure: (worst[figure] or 0) - (others.select(pl.col(figure).median()).item() or 0)
        for figure in words
    }
    figure = max(excess_ns, key=excess_ns.__getitem__)
    cause = f"{words[figure]} {format_ns(excess_ns[figure])} longer than the others'"
    if excess_ns[figure] < worst["caused_wait_ns"] / 2:
        cause = "its GPU does no more than the others', so look at its host"
    return Straggler(
        rank=worst["rank"],
        last_share=round(waits.filter(rank=worst["rank"])["last_share"][0], 3),
        caused_wait_ns=worst["caused_wait_ns"],
        cause=cause,
    )


def ranks_sentence(
    ranks: pl.DataFrame, straggler: Straggler | None, job_ranks: int, scope: Scope
) -> str:
    if straggler:
        # An absent rank may be slower still.
        among = (
            f" among {ranks.height:,} of {job_ranks:,} ranks" if job_ranks > ranks.height else ""
        )
        return (
            f"Rank {straggler.rank} is the straggler{among}: the others wait "
            f"{format_ns(straggler.caused_wait_ns)}{scope.per} for it, and {straggler.cause}."
        )
    waiting_ns, whole_ns = ranks.select(
        pl.col("waiting_ns").mean(), pl.coalesce("step_ns", "span_ns").mean()
    ).row(0)
    if not waiting_ns or waiting_ns <= _NOTABLE_WAIT * (whole_ns or 0):
        return ""
    return (
        f"Ranks wait for each other for {format_share(waiting_ns, whole_ns)} of the time, and no "
        "one rank stands out as the last."
    )
