"""The event loop."""

from overlace.simulator import collectives, copies, layout, slices, sms
from overlace.simulator.actors import break_a_cycle, make_runnable
from overlace.simulator.compiling import compiled
from overlace.simulator.host import advance_thread
from overlace.simulator.layout import NONE, World
from overlace.simulator.queues import takes_a_queue
from overlace.simulator.streams import advance_stream, finish, run_alone
from overlace.simulator.timers import cancel_timer


@compiled
def _on_stream_timer(w: World, stream: int, time_ns: int) -> None:
    uses = w.ops[w.slots[stream].op].uses
    if w.timers[stream].kind == layout.OP_ENDS:
        if uses == layout.SMS:
            sms.end_alone(w, stream, time_ns)
        finish(w, stream, time_ns)
    elif uses == layout.NOTHING and w.ops[w.slots[stream].op].match_id != NONE:
        w.ops[w.slots[stream].op].start_ns = time_ns
        collectives.join(w, stream, time_ns)
    elif uses == layout.NOTHING:
        run_alone(w, stream, time_ns)
    elif uses != layout.SMS:
        copies.arrive(w, stream, time_ns)
    elif takes_a_queue(w, stream):
        sms.arrive(w, stream, time_ns)


@compiled
def _on_next_timer(w: World) -> None:
    timer = w.heap[0]
    time_ns, kind = w.timers[timer].time_ns, w.timers[timer].kind
    cancel_timer(w.states[0], w.timers, w.heap, timer)
    w.states[0].now_ns = time_ns
    if timer < len(w.slots):
        gpu = w.slots[timer].gpu
        _on_stream_timer(w, timer, time_ns)
    elif kind == layout.WAVE_ENDS:
        gpu = w.contexts[timer - len(w.slots)].gpu
        sms.update(w, timer - len(w.slots), time_ns)
    else:
        gpu = (timer - len(w.slots) - len(w.contexts)) % len(w.gpus)
        if kind == layout.COPY_ENDS:
            copies.update(w, gpu, time_ns)
        else:
            slices.switch(w, gpu, time_ns)
    if w.gpus[gpu].is_sliced:
        slices.plan_switch(w, gpu, time_ns)


@compiled
def run(w: World) -> None:
    state = w.states[0]
    for actor in range(len(w.actors)):
        make_runnable(state, w.actors, actor)
    while True:
        if state.runnable != NONE:
            index = state.runnable
            state.runnable = w.actors[index].next
            if index < state.thread_count:
                advance_thread(state, w.actors, index, w.ops, w.calls, w.waits, w.matches)
            else:
                advance_stream(w, index)
        elif state.timer_count:
            _on_next_timer(w)
        elif not collectives.break_a_match(w) and not break_a_cycle(
            state, w.actors, w.ops, w.calls, w.matches
        ):
            return
