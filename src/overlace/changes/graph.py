"""graph, graph=RANGE: the work, or that of matching ranges, is launched as CUDA graphs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from overlace.changes.base import Change, Explanation, Turn
from overlace.program.costing.scenario import Scenario
from overlace.program.edits import capture, host_waits, host_work
from overlace.program.edits.patterns import matching_ranges, pattern_for
from overlace.program.model import Program
from overlace.program.places import named_ranges
from overlace.program.tables import Engine, RangeKind
from overlace.program.timeline import Timeline
from overlace.trace.arrays import NONE, Flags, Ints, at, flags_at, sum_by
from overlace.trace.frameworks.apis import api_of
from overlace.trace.frameworks.call_kinds import CallKind
from overlace.trace.frameworks.compiler_ranges import REGION
from overlace.trace.frameworks.dialects import Dialect, remedy
from overlace.trace.frameworks.kernel_traits import Role
from overlace.trace.frameworks.names import kernel_label
from overlace.trace.frameworks.servers import is_server
from overlace.trace.intervals import Intervals
from overlace.units import MS, US, counted, format_ns, format_share, listed

# The host's cost to replay a graph. PyTorch's profiler traces every node before the first starts.
# Without it the launch is cheaper, and the device starts while the driver submits further nodes.
_REPLAY_NS, _TRACED_REPLAY_NS = 6 * US, 15 * US
_REPLAY_NS_PER_NODE = 500
_MOSTLY = 0.8
_LEAST_REPEATS = 3  # Capturing a graph costs more than the launches that one replay saves.
_LONGEST_DISPATCH_NS = 1 * MS


@dataclass(frozen=True)
class Graph(Change):
    keyword = "graph"
    usage = "graph or graph=RANGE, as in graph=forward"
    syntax = r"(?s)(.*)"
    requires = (
        "The work repeats with the same shapes, addresses and control flow, and the host "
        "code between launches has no side effects."
    )
    turn = Turn.CAPTURE
    instead = ("graph", "async", "alloc", "pin")

    pattern: str = ""

    @classmethod
    def candidates(cls, program: Program) -> list[Self]:
        """Where shapes grow, a range without such operations can still be captured."""
        growing = _growing_launches(program)
        pattern = _best_range(program, growing) if growing.any() else None
        return [cls(), cls(pattern)] if pattern else [cls()]

    def missing_repetition(self, program: Program) -> str | None:
        launches = np.bincount(program.ops.name[program.ops.is_kernel])
        if 2 * launches[launches >= _LEAST_REPEATS].sum() > launches.sum():
            return None
        return "the work does not repeat, so capturing it would not pay"

    def objection(self, program: Program) -> str | None:
        if not program.has_host_calls:
            return "the trace has no host calls, so only the gaps between kernels are known"
        if program.dialect is Dialect.OPENMP:
            return "OpenMP's target regions cannot be captured in a graph"
        if not (growing := _growing_launches(program)).any():
            return None
        growing &= self._pieces(program).of_call != NONE
        names = program.ops.name[at(growing, program.ops.call, False)]
        if not len(names):
            return None
        name = kernel_label(program.op_names[np.bincount(names).argmax()])
        return (
            f"shapes grow from {program.scope.noun} to {program.scope.noun} (as in {name}), and a "
            "graph replays fixed ones; pad them, or use a static KV cache, first"
        )

    def obstacle(self, program: Program) -> str | None:
        return self._obstacle(program, self._pieces(program))

    def _obstacle(self, program: Program, pieces: capture.Pieces) -> str | None:
        ops, ranges = program.ops, self._ranges(program)
        is_meant = program.in_focus(ops.step)
        if ranges is not None:
            is_meant = at(capture.calls_for_ranges(program, ranges), ops.call, False)
        if not is_meant.any():
            return "the matching ranges launch nothing"
        if (replayed := (ops.graph != NONE)[is_meant].mean()) >= _MOSTLY:
            return f"{format_share(replayed, 1)} of the work already runs from graphs"
        if (at(pieces.of_call, ops.call)[is_meant] == NONE).all():
            splits = _splits(program, host_work.launching_calls(program, is_meant))
            between = f", with {listed(splits)} between them" if splits else ""
            return f"no {capture.LEAST_LAUNCHES} consecutive launches can be captured{between}"
        return None

    def apply(self, program: Program, scenario: Scenario) -> Program:
        pieces = self._pieces(program, scenario)
        first_calls, captured = pieces.first_calls, pieces.of_call != NONE
        if self._obstacle(program, pieces):
            return program
        absorbed = captured & ~flags_at(first_calls, len(captured))
        program = host_waits.as_stream_order(program, captured)
        op_piece = at(pieces.of_call, program.ops.call)
        nodes = op_piece != NONE

        node_count = sum_by(op_piece, nodes, len(first_calls))
        submit_ns, return_ns = _replay_ns(program, node_count, scenario)
        if (self.pattern and program.dialect.is_array_library) or _is_compiled(program):
            # Operators copy the inputs into the graph's buffers, and wrap its outputs.
            submit_ns += scenario.pick(0, 2, 6) * _host_ns_per_launch(program, pieces)
        if scenario == Scenario.BEST:
            program = host_work.scaled(program, _lead_in(program, first_calls), 0.25)
        program = host_work.scaled(
            program, host_work.work_of_calls(program, absorbed, with_think=True), 0
        )
        is_pseudo_call = program.calls.kind >= CallKind.THREAD_BEGIN
        program = host_work.without_calls(program, absorbed & ~is_pseudo_call)
        program = host_work.with_costs(program, first_calls, submit_ns)
        gap_ns = program.latencies.gap_ns.copy()
        if (program.ops.graph == NONE).all():  # So the gap between nodes is only the usual one.
            gap_ns[Engine.KERNEL, Engine.KERNEL, 1] *= scenario.pick(0.5, 1, 3)
        program = replace(
            program,
            latencies=replace(program.latencies, gap_ns=gap_ns),
            call_names=(*program.call_names, api_of(program.call_names).graph_launch),
            calls=program.calls.updated(
                first_calls,
                kind=CallKind.GRAPH_LAUNCH,
                name=len(program.call_names),
                return_ns=return_ns,
            ),
            ops=program.ops.updated(
                nodes,
                call=first_calls[op_piece[nodes]],
                graph=program.ops.graph.max() + 1 + op_piece[nodes],
            ),
        )
        return program.noted("The one-off time to capture the graphs is not counted.")

    def explain(self, timeline: Timeline) -> Explanation:
        program = timeline.program
        calls, count, pieces = program.calls, program.repetitions, self._pieces(program)
        in_focus, launching = program.in_focus(calls.step), host_work.launching_calls(program)
        captured = (pieces.of_call != NONE) & in_focus
        first_calls = pieces.first_calls[in_focus[pieces.first_calls]]
        host_ns = calls.cost_ns[captured].sum()
        host_ns += calls.think_ns[captured & ~flags_at(first_calls, len(calls))].sum()
        graphs = max(round(len(first_calls) / count), 1)
        api, noun, how = api_of(program.call_names), program.scope.noun, self._how(program)
        splits = _splits(program, launching & in_focus)
        if self.pattern:
            what, graphs = self.pattern.strip("^$").replace("\\d+", "N").replace("\\", ""), 1
        elif 2 * len(first_calls) <= count:
            what = "the loop"
            how += f" Put many {noun}s in one graph."
        else:
            what = f"each {noun}" if len(program.steps) else "the work"
        if graphs > 1:
            how += f" Split it at {listed(splits) or 'long stretches of host work'}."
        elif splits and not self.pattern:
            how += f" Leave out {listed(splits)}."
        is_threaded = len(np.unique(calls.thread[captured])) > len(set(program.threads.process))
        spends = "The host's threads together spend" if is_threaded else "The host spends"
        launches = counted((captured & launching).sum() / count, "launch", "launches")
        return Explanation(
            title=f"Launch {what} as "
            + (f"a {api.graph}" if graphs == 1 else f"{graphs} {api.graph}s"),
            why=(
                f"{spends} {format_ns(host_ns / count)}{program.scope.per} on {launches}; "
                "a graph takes one launch."
            ),
            how=how,
            calls=captured,
        )

    def _ranges(self, program: Program) -> Flags | None:
        return matching_ranges(program, self.pattern) if self.pattern else None

    def _pieces(self, program: Program, scenario: Scenario = Scenario.LIKELY) -> capture.Pieces:
        return capture.pieces(program, scenario, self._ranges(program))

    def _how(self, program: Program) -> str:
        api = api_of(program.call_names)
        plain = f"Capture it once with {api.graph_capture}, and replay it with {api.graph_launch}."
        pytorch = f"Capture it with {api.pytorch_graph}." if api.pytorch_graph else plain
        if is_server(program.op_names, program.range_names):
            pytorch = "Drop vLLM's enforce_eager or SGLang's --disable-cuda-graph."
        elif _has_graph_breaks(program):
            pytorch = (
                "First remove the graph breaks (TORCH_LOGS=graph_breaks lists them), then pass "
                'fullgraph=True, mode="reduce-overhead" to torch.compile.'
            )
        elif _is_compiled(program):
            pytorch = 'Pass mode="reduce-overhead" to torch.compile.'
        elif self.pattern and api.pytorch_graph:
            pytorch = (
                'Wrap it in make_graphed_callables, or compile only it with "reduce-overhead".'
            )
        return remedy(
            program.dialect,
            plain,
            pytorch=pytorch,
            openacc=(
                f"Put its regions on one `async` queue, capture that queue's stream "
                f"(acc_get_cuda_stream) once with {api.graph_capture}, and replay the graph."
            ),
            kokkos="Build it once with Kokkos::Experimental::create_graph, and submit that.",
            jax="Put it in one jax.jit, with lax.scan for the loop, so that XLA uses command buffers.",
            tensorflow="Put it in one tf.function(jit_compile=True), so that XLA uses command buffers.",
            cupy="Capture it once between Stream.begin_capture and end_capture, and call Graph.launch.",
            julia="Put it in a CUDA.@captured block.",
        )


def _is_compiled(program: Program) -> bool:
    return program.dialect is Dialect.PYTORCH and bool(program.ops.has_role(Role.COMPILED).any())


def _has_graph_breaks(program: Program) -> bool:
    """The code after a break is a region of its own, which the region before it calls."""
    is_region = named_ranges(program, REGION.match)
    rows = np.flatnonzero(is_region)
    while len(rows) and not at(is_region, rows := program.ranges.parent[rows], False).any():
        rows = rows[rows != NONE]
    return bool(len(rows))


def _splits(program: Program, launches: Flags) -> list[str]:
    """What lies between the first and the last of these launches, and ends a graph."""
    order = program.calls.order
    between = (order >= order[launches].min(initial=np.inf)) & (
        order <= order[launches].max(initial=-np.inf)
    )
    between &= program.in_focus(program.calls.step)
    return [name for name, calls in capture.barriers(program).items() if (calls & between).any()]


def _replay_ns(program: Program, node_count: Ints, scenario: Scenario) -> tuple[Ints, Ints]:
    """Each graph launch's time before it submits its work, and after."""
    factor = scenario.pick(0.3, 1, 3) * program.has_host_calls
    nodes_ns = (factor * _REPLAY_NS_PER_NODE * node_count).astype(np.int64)
    none_ns = np.zeros_like(nodes_ns)
    if (program.ranges.kind == RangeKind.OPERATOR).any():
        return int(factor * _TRACED_REPLAY_NS) + nodes_ns, none_ns
    return int(factor * _REPLAY_NS) + none_ns, nodes_ns


def _lead_in(program: Program, first_calls: Ints) -> Intervals:
    """The host code just ahead of each graph. A trace cannot tell how much of it is dispatch."""
    calls = program.calls
    rows = first_calls[calls.think_ns[first_calls] < _LONGEST_DISPATCH_NS]
    return Intervals.union((calls.begin_work_ns - calls.think_ns)[rows], calls.begin_work_ns[rows])


def _host_ns_per_launch(program: Program, pieces: capture.Pieces) -> Ints:
    calls, count = program.calls, len(pieces.first_calls)
    host_ns = sum_by(pieces.of_call, calls.cost_ns + calls.think_ns, count)
    launches = sum_by(pieces.of_call, host_work.launching_calls(program), count)
    return (host_ns - calls.think_ns[pieces.first_calls]) // launches


def _growing_launches(program: Program) -> Flags:
    return host_work.launching_calls(program, capture.growing_ops(program))


def _best_range(program: Program, growing: Flags) -> str | None:
    """A pattern for the family of annotations with the most launches, and nothing in their way."""
    ranges, calls = program.ranges, program.calls
    families, family = np.unique(program.range_families, return_inverse=True)
    rows = (ranges.kind == RangeKind.ANNOTATION) & program.in_focus(calls.step[ranges.end_call])
    if not rows.any():
        return None
    launches = host_work.count_in_ranges(program, host_work.launching_calls(program))
    hindrances = host_work.count_in_ranges(program, growing | capture.barrier_calls(program))
    of_range = np.where(rows, family[ranges.name], NONE)
    saved = sum_by(of_range, np.maximum(launches - capture.LEAST_LAUNCHES, 0), len(families))
    saved[sum_by(of_range, hindrances, len(families)) > 0] = 0
    if not saved.any():
        return None
    names = [program.range_names[k] for k in np.flatnonzero(family == saved.argmax()).tolist()]
    return pattern_for(names, str(families[saved.argmax()]), program.range_names)
