"""The ranks of one job: read in parallel, aligned, matched, and joined into one program."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from pathlib import Path

import numpy as np
import polars as pl

from overlace.advice.calibration import Replayable
from overlace.analysis.overhead import Overhead
from overlace.analysis.study import Study
from overlace.errors import OverlaceError
from overlace.formats.recording.losses import named_ranks
from overlace.job import grouping
from overlace.job.numbering import Content, numbering
from overlace.job.parts import Parts, Source, parts_of
from overlace.job.rank_summary import RankSummary, ReadOptions, check_one_rank, summarise_part
from overlace.job.workers import map_parts
from overlace.lifting.merging import side_by_side, with_process_ids
from overlace.notes import Note
from overlace.program.edits.matched_collectives import with_matched_collectives
from overlace.program.model import Program
from overlace.result import Shown
from overlace.trace.arrays import NONE, ints, max_by
from overlace.trace.intervals import Intervals
from overlace.trace.ranks.exchanges import ON_HOST
from overlace.trace.ranks.matching import matched
from overlace.trace.ranks.merging import PROCESSES_APART, aligned


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    ranks: list[RankSummary]
    offsets_ns: list[int]  # What puts each rank's times on the job's clock.
    exchanges: pl.DataFrame  # Aligned and matched. `position` is an index into `ranks`.
    notes: list[str]
    options: ReadOptions

    @property
    def working(self) -> list[RankSummary]:
        """The ranks that have device work."""
        return [rank for rank in self.ranks if rank.overhead]

    @property
    def simulated(self) -> list[RankSummary]:
        """The working ranks, or those that stand for them in a large job."""
        return [rank for rank in self.ranks if rank.replayable]

    @property
    def overhead(self) -> Overhead:
        """The median rank's."""
        known = sorted((r.overhead for r in self.ranks if r.overhead), key=lambda o: o.host_share)
        return known[len(known) // 2]

    @property
    def origin_ns(self) -> int:
        ranks = zip(self.ranks, self.offsets_ns, strict=True)
        return min(rank.origin_ns + offset_ns for rank, offset_ns in ranks if rank.overhead)

    def of_all_ranks(self, total: float | None) -> float | None:
        """Scale a sum over the simulated ranks to the job."""
        return total and total * (len(self.working) / len(self.simulated))

    def study_of(self, rank: RankSummary) -> Study:
        """Workers return no events, so this reads the rank's file again where there are several."""
        if rank.study is None:
            options = replace(self.options, explains=False, simulates=False, keeps_study=True)
            if isinstance(again := summarise_part(rank.part, options), str):
                raise OverlaceError(again)
            rank = next((other for other in again if other.rank == rank.rank), again[0])
        assert rank.study
        return rank.study

    def recorded(self, number: int | None) -> list[Shown]:
        """One rank's timeline for a page, or none without device work."""
        if not (working := self.working):
            return []
        rank = next((rank for rank in working if rank.rank == number), working[0])
        timeline = rank.timeline or self.study_of(rank).timeline
        label = "Simulated" if timeline.program.knows_dependencies else "Recorded"
        if len(self.ranks) > 1:
            label += f", rank {rank.rank}"
        return [Shown(key="recorded", label=label, timeline=timeline)]

    def replayable(self, ranks: Sequence[RankSummary]) -> Replayable:
        """These ranks as one program."""
        ranks = [rank for rank in ranks if rank.replayable]
        joined = self._joined(ranks)
        if len(ranks) == len(self.working):
            return joined
        note = Note(
            "ranks_sampled",
            "{count} of the {total} ranks are simulated: {ranks}. They are the slowest, and some "
            "from each group of ranks that run the same kernels ({covered} of {groups}).",
            count=len(ranks),
            total=f"{len(self.working):,}",
            ranks=named_ranks([rank.rank for rank in ranks]),
            covered=len(grouping.groups_of(ranks)),
            groups=len(grouping.groups_of(self.working)),
        )
        return replace(joined, program=joined.program.noted(note))

    def _joined(self, ranks: Sequence[RankSummary]) -> Replayable:
        position_of = {rank.rank: position for position, rank in enumerate(self.ranks)}
        positions = [position_of[rank.rank] for rank in ranks]
        members = [rank.replayable for rank in ranks if rank.replayable]
        if len(members) == 1 and not self.exchanges["match_id"].count():
            return members[0]
        exchanges = self._exchanges_in_program(positions, members)
        if len(members) == 1:
            return replace(
                members[0], program=with_matched_collectives(members[0].program, exchanges)
            )
        origin_ns = self.origin_ns
        delays_ns = [self.ranks[p].origin_ns + self.offsets_ns[p] - origin_ns for p in positions]
        programs = [
            with_process_ids(member.program, offset=position * PROCESSES_APART)
            for position, member in zip(positions, members, strict=True)
        ]
        extents_ns = np.array([member.extent_ns for member in members]).T + delays_ns
        stalls = (
            Intervals(member.unexplained.starts + delay_ns, member.unexplained.ends + delay_ns)
            for member, delay_ns in zip(members, delays_ns, strict=True)
        )
        program = with_matched_collectives(side_by_side(programs, delays_ns), exchanges)
        if len(members) < len(self.working):
            program = self._with_members(program, exchanges)
        return Replayable(
            program=program,
            extent_ns=(int(extents_ns.min()), int(extents_ns.max())),
            step_times_ns=np.concatenate([member.step_times_ns for member in members]),
            unexplained=reduce(or_, stalls),
        )

    def _with_members(self, program: Program, exchanges: pl.DataFrame) -> Program:
        """Where a trace does not state a collective's members, count those that are left out too."""
        sizes = self.exchanges.group_by("match_id").len()
        on_device = exchanges.filter(pl.col("device") != ON_HOST).join(sizes, on="match_id")
        table, rows = program.collectives, program.ops.collective[ints(on_device["row"])]
        counts = max_by(rows[rows != NONE], ints(on_device["len"])[rows != NONE], len(table), NONE)
        members = np.where(table.members == NONE, counts, table.members)
        return replace(program, collectives=replace(table, members=members))

    def _exchanges_in_program(
        self, positions: Sequence[int], members: Sequence[Replayable]
    ) -> pl.DataFrame:
        """These ranks' exchanges, by their rows in the joined program."""

        def first_row(table: str) -> pl.Expr:
            starts = np.cumsum([0, *(len(getattr(member.program, table)) for member in members)])
            return pl.col("position").replace_strict(positions, starts[:-1], return_dtype=pl.Int64)

        first = pl.when(device=ON_HOST).then(first_row("calls")).otherwise(first_row("ops"))
        return self.exchanges.filter(
            pl.col("position").is_in(positions), pl.col("op") != NONE, pl.col("done_op") != NONE
        ).with_columns(row=pl.col("op") + first, done_row=pl.col("done_op") + first)


def read_job(sources: Sequence[Source], options: ReadOptions, cluster: str | None = None) -> Job:
    if options.counters is not None and cluster is not None:
        options = replace(options, counters=Path(options.counters).absolute())
    if options.dependencies is not None and cluster is not None:
        options = replace(options, dependencies=Path(options.dependencies).absolute())
    with closing(parts_of(sources)) as run:
        check_one_rank(len(run.parts), options)
        stays_here = len(run.parts) == 1 and cluster is None
        options = replace(
            options,
            keeps_study=options.keeps_study and stays_here,
            keeps_timeline=options.keeps_timeline or stays_here,
        )
        job = _summarised(run, options, cluster)
        for pattern in options.independent:
            if job.working and all(pattern in rank.unmatched for rank in job.working):
                raise OverlaceError(job.working[0].unmatched[pattern])
        return _with_programs(job, cluster) if options.simulates else job


def _summarised(run: Parts, options: ReadOptions, cluster: str | None) -> Job:
    """The programs and timelines of a large job would fill the memory, so workers drop them."""
    asked = options
    if len(run.parts) > grouping.MOST_SIMULATED_RANKS and not options.simulates_all:
        asked = replace(options, simulates=False, keeps_timeline=False)
    results = map_parts(partial(summarise_part, options=asked), run.parts, cluster)
    numbers = numbering(run.parts, [r if isinstance(r, str) else _content(r) for r in results])
    ranks = []
    for position, number in numbers.ranks.items():
        of_part = results[position]
        assert not isinstance(of_part, str)
        for rank in of_part:
            rank = replace(rank, part=run.parts[position])
            if len(of_part) > 1 and rank.clocked.clock is None:  # One file's ranks share its clock.
                rank = replace(rank, clocked=replace(rank.clocked, clock=-1 - position))
            ranks.append(rank if number is None else rank.as_rank(number))
    ranks.sort(key=lambda rank: rank.rank)
    absences = numbers.notes([r.rank for r in ranks], [r.rank for r in ranks if r.overhead])
    alignment = aligned([rank.clocked for rank in ranks])
    return Job(
        name=run.name,
        ranks=ranks,
        options=options,
        offsets_ns=alignment.offsets_ns,
        exchanges=matched(alignment.exchanges),
        notes=[*absences, *run.notes, *alignment.notes],
    )


def _with_programs(job: Job, cluster: str | None) -> Job:
    """Only the ranks to simulate get their programs, from their files again if need be."""
    chosen = grouping.ranks_to_simulate(job.working, job.exchanges, job.options)
    lacking = [rank for rank in job.working if rank.rank in chosen and not rank.replayable]
    parts = list({id(rank.part): rank.part for rank in lacking}.values())
    options = replace(job.options, explains=False, keeps_timeline=False)
    results = map_parts(partial(summarise_part, options=options), parts, cluster) if parts else []
    ranks = list(job.ranks)
    for part, again in zip(parts, results, strict=True):
        if isinstance(again, str):
            raise OverlaceError(again)
        positions = [position for position, rank in enumerate(ranks) if rank.part is part]
        for p, one in zip(positions, again, strict=True):
            ranks[p] = replace(ranks[p], replayable=one.as_rank(ranks[p].rank).replayable)
    kept = [rank if rank.rank in chosen else replace(rank, replayable=None) for rank in ranks]
    return replace(job, ranks=kept)


def _content(ranks: list[RankSummary]) -> Content:
    return Content([rank.rank for rank in ranks], ranks[0].job_ranks, ranks[0].analysis.profiler)
