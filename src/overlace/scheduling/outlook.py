"""Why a recorded step gains no more from streams, and what else would help."""

from overlace.changes.graph import Graph
from overlace.program.costing.scenario import Scenario
from overlace.program.edits.first_steps import sample_of
from overlace.scheduling.ceiling import Ceiling, best_pattern, flag_for
from overlace.scheduling.moves import Moved, Mover
from overlace.scheduling.one_step import Timed
from overlace.simulator.simulate import simulate
from overlace.trace.frameworks.apis import api_of
from overlace.units import counted, format_ns, format_share

_HOST_BOUND = 0.9  # The host alone takes this share of the step,
_HALF = 0.5  # or over this share, while the GPU works for less.
_NOTABLE = 0.02
_LEAST_CAPTURED = 9  # The smallest graph has three launches, and pays from its third replay.


def _is_host_bound(timed: Timed) -> bool:
    is_idle = timed.timeline.busy().total < _HALF * timed.time_ns < timed.host_ns
    is_slow = timed.host_ns >= _HOST_BOUND * timed.time_ns
    return timed.timeline.program.has_host_calls and (is_idle or is_slow)


def _with_moves(time_ns: int, moved: Moved) -> int:
    return round(time_ns * (1 - moved.gain_ns / max(moved.timed.time_ns + moved.gain_ns, 1)))


def why_nothing_moves(
    mover: Mover, moved: Moved, ceiling: Ceiling | None, streams: int | None
) -> str:
    step = mover.step
    if ceiling and ceiling.predicted_ns < moved.timed.time_ns:
        return "Nothing may move yet: a trace does not show which operations are independent."
    if streams is not None and streams <= step.stream_count:
        return f"Nothing may move: --streams {streams} allows no further stream."
    if len(step.whole.known) and not moved.branches.is_free.any():
        return "Nothing can move: each operation needs the one before it, or a wait parts them."
    if _is_host_bound(moved.timed):
        return "More streams are not worth it: the launches come too slowly to feed them."
    if not len(step.whole.known):
        return "More streams are not worth it: few kernels are known to leave room on the GPU."
    return "More streams are not worth it: the independent work is too short, or fills the GPU."


def outlook_of(mover: Mover, moved: Moved) -> tuple[Ceiling | None, int | None, list[str]]:
    """What else would help: knowing the dependencies, and a graph where the host is the limit."""
    step, whole, given_ns = mover.step, mover.step.whole, mover.given.time_ns
    noun, is_known = step.scope.noun, len(whole.known) > 0

    def told(time_ns: int) -> str:
        return f"{format_ns(time_ns)} ({format_share(given_ns - time_ns, given_ns)} less)"

    sentences, graph_ns, ceiling = [], None, None
    found = None if is_known else best_pattern(mover)
    if _is_host_bound(moved.timed):
        busy = format_share(moved.timed.timeline.busy().total, moved.timed.time_ns)
        text = (
            f"The host bounds this {noun}: it needs {format_ns(moved.timed.host_ns)} without any "
            f"wait for the GPU, which works for {busy} of the time."
        )
        is_one_off = step.number is None and whole.ops.is_kernel.sum() < _LEAST_CAPTURED
        if not (is_one_off or Graph().objection(whole) or Graph().missing_repetition(whole)):
            captured = mover.best(whole, in_graph=True)
            # As `predict` does it, since one step may now begin while the last still runs.
            graphs = simulate(Graph().apply(sample_of(whole), Scenario.LIKELY))
            time_ns = graphs.span_ns if step.number is None else graphs.time_ns(step.scope)
            if (time_ns := _with_moves(time_ns, captured)) < (1 - _NOTABLE) * moved.timed.time_ns:
                graph_ns = time_ns
                text += f" Captured in a {api_of(whole.call_names).graph}"
                if captured.moves:
                    more = counted(int(captured.lane.max()) + 1, "more stream")
                    text += f", with the independent work on {more}"
                text += f", it would take {told(graph_ns)}."
        sentences.append(f"{text} `overlace analyze` says where the host's time goes.")
    lead = "A ceiling, not a plan: if the kernels that leave room on the GPU were independent,"
    if found:
        pattern, time_ns = found[0], found[1].timed.time_ns
        ceiling = Ceiling(independent=pattern, flag=flag_for(pattern), predicted_ns=time_ns)
        sentences.append(f"{lead} the {noun} would take {told(time_ns)}.")
    elif graph_ns and not is_known and (found := best_pattern(mover, in_graph=True)):
        pattern, time_ns = found[0], _with_moves(graph_ns, found[1])
        ceiling = Ceiling(
            independent=pattern, flag=flag_for(pattern), predicted_ns=given_ns, graph_ns=time_ns
        )
        sentences.append(f"{lead} they would gain only in a graph, with {told(time_ns)}.")
    elif not is_known:
        sentences.append(
            "Even if independent, the kernels that leave room on the GPU would gain nothing. "
            "--independent also frees other work, such as copies."
        )
    if ceiling:
        exact = ", or give --dependencies" if whole.uses_pytorch else ""
        sentences[-1] += f" Keep in this flag only those that really are{exact}:"
    return ceiling, graph_ns, sentences
