"""Writes a plan as CUDA C++."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from string import Template

from overlace.backends.base import Copy, Launch, Order, Scalar
from overlace.errors import OverlaceError
from overlace.files import replacing
from overlace.running.order import kernels_of, launch_order
from overlace.running.work import copy_of, declared_buffers, launch_of, source_for
from overlace.trace.frameworks.kernel_labels import readable_label
from overlace.workloads.file import Workload

_TEMPLATE = Path(__file__).with_name("plan.cu.in")
_MAX_NAME_CHARACTERS = 80


def write_cuda(workload: Workload, folder: Path, output: Path) -> None:
    text = emit_cuda(workload, folder)
    with replacing(output) as temporary:
        temporary.write_text(text, encoding="utf-8")


def emit_cuda(workload: Workload, folder: Path) -> str:
    """An operation that names no CUDA kernel or buffer becomes a function for the user to give."""
    order, buffers = launch_order(workload.ops), declared_buffers(workload)
    work: list[Launch | Copy | str] = []
    for op in workload.ops:
        if op.kind == "kernel" and source_for(op, "cuda") is not None:
            work.append(launch_of(op, folder, "cuda", buffers))
        elif op.kind != "kernel" and op.buffer is not None:
            work.append(copy_of(op, op.buffer, op.from_buffer, buffers))
        else:
            work.append(op.name)
    launches = [op for op in work if isinstance(op, Launch)]
    host_buffers = {op.buffer for op in work if isinstance(op, Copy) and op.touches_host}
    names = _identifiers(buffers)
    asked = [op for op in work if isinstance(op, str)]
    kernels = kernels_of(asked)
    functions, counts = _identifiers(k for k, _ in kernels), Counter(k for k, _ in kernels)
    # Launches of one name are alike, so only numbered ones are told which they are.
    numbered = {kernel for name, (kernel, _) in zip(asked, kernels, strict=True) if name != kernel}
    user_calls = (
        f"work.launch_{functions[kernel]}(stream{f', {number}' * (kernel in numbered)});"
        for kernel, number in kernels
    )
    members = [
        f"{_c_type(buffer.type)}* {side}_{names[name]} = nullptr;  // {buffer.length} values"
        for name, buffer in buffers.items()
        for side in (("device", "host") if name in host_buffers else ("device",))
    ] + [
        f"std::function<void(cudaStream_t, int launch)> launch_{identifier};"
        f"  // {counts[name]} launches, from 0, of {_quoted(name, None)}"
        if name in numbered
        else f"std::function<void(cudaStream_t)> launch_{identifier};  // {_quoted(name, None)}"
        for name, identifier in functions.items()
    ]
    calls = [[next(user_calls)] if isinstance(op, str) else _call(op, names) for op in work]
    text = Template(_TEMPLATE.read_text("utf-8")).substitute(
        includes="\n".join(dict.fromkeys(_include(launch.source) for launch in launches)),
        members=_indented(members, 1),
        priorities=", ".join(map(str, order.priorities)),
        stream_count=len(order.priorities),
        event_count=1 + sum(step.is_awaited for step in order.steps),
        attributes=_indented(_shared_memory_limits(launches), 2),
        steps=_indented(_steps(order, [op.name for op in workload.ops], calls), 2),
    )
    return re.sub(r"\n{3,}", "\n\n", text)


def _steps(order: Order, names: list[str], calls: list[list[str]]) -> list[str]:
    awaited = [step.op for step in order.steps if step.is_awaited]
    event = {op: f"events_[{number}]" for number, op in enumerate(awaited, 1)}
    lines = []
    for step in order.steps:
        lines += ["", f"stream = streams_[{step.stream}];  // {_quoted(names[step.op])}"]
        lines += [
            f"OVERLACE_TRY(cudaStreamWaitEvent(stream, {event[op]}, 0));" for op in step.waits
        ]
        lines += calls[step.op]
        if step.is_awaited:
            lines.append(f"OVERLACE_TRY(cudaEventRecord({event[step.op]}, stream));")
    return lines


def _call(op: Launch | Copy, names: dict[str, str]) -> list[str]:
    if isinstance(op, Launch):
        grid, block = (", ".join(map(str, shape)) for shape in (op.grid, op.block))
        args = ", ".join(
            f"Address{{work.device_{names[arg]}}}" if isinstance(arg, str) else _literal(arg)
            for arg in op.args
        )
        return [
            f"::{op.entry}<<<dim3({grid}), dim3({block}), {op.dynamic_shared_bytes}, stream>>>(",
            f"    {args});",
            "OVERLACE_TRY(cudaGetLastError());",
        ]
    device, host = f"work.device_{names[op.buffer]}", f"work.host_{names[op.buffer]}"
    if op.kind == "memset":
        return [f"OVERLACE_TRY(cudaMemsetAsync({device}, 0, {op.bytes}, stream));"]
    if op.from_buffer is not None:
        pointers, direction = f"{device}, work.device_{names[op.from_buffer]}", "DeviceToDevice"
    elif op.kind == "h2d":
        pointers, direction = f"{device}, {host}", "HostToDevice"
    else:
        pointers, direction = f"{host}, {device}", "DeviceToHost"
    return [
        f"OVERLACE_TRY(cudaMemcpyAsync({pointers}, {op.bytes}, cudaMemcpy{direction}, stream));"
    ]


def _shared_memory_limits(launches: list[Launch]) -> list[str]:
    ascending = sorted(launches, key=lambda launch: launch.dynamic_shared_bytes)
    most_bytes = {launch.entry: launch.dynamic_shared_bytes for launch in ascending}
    return [
        f"OVERLACE_TRY(cudaFuncSetAttribute(::{entry}, "
        f"cudaFuncAttributeMaxDynamicSharedMemorySize, {size_bytes}));"
        for entry, size_bytes in most_bytes.items()
        if size_bytes
    ]


def _include(source: Path) -> str:
    path = source.resolve().as_posix()
    # An #include has no escapes.
    if not path.isprintable() or re.search(r'["\\]|\?\?', path):
        raise OverlaceError(f"C++ cannot include {path!r}. Give the file a plainer name.")
    return f'#include "{path}"'


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    identifiers: dict[str, str] = {}
    taken = set()
    for name in dict.fromkeys(names):
        short = readable_label(name) if len(name) > _MAX_NAME_CHARACTERS else name
        stem = re.sub(r"[^A-Za-z0-9]+", "_", short[:_MAX_NAME_CHARACTERS]).strip("_") or "unnamed"
        identifier, number = stem, 1
        while identifier in taken:
            number += 1
            identifier = f"{stem}_{number}"
        identifiers[name] = identifier
        taken.add(identifier)
    return identifiers


def _quoted(name: str, length: int | None = _MAX_NAME_CHARACTERS) -> str:
    """One line of ASCII that ends in a quote, so that it can neither end nor extend a comment."""
    return json.dumps(name[:length]).replace("??", "?\\?")


def _c_type(number_type: str) -> str:
    return {"float32": "float", "float64": "double"}.get(number_type, f"{number_type}_t")


def _literal(scalar: Scalar) -> str:
    if not scalar.type.startswith("float"):
        digits = f"{scalar.value}{'ull' if abs(scalar.value) >= 2**63 else ''}"
    elif math.isnan(scalar.value):
        digits = "NAN"
    else:
        digits = repr(float(scalar.value)).replace("inf", "INFINITY")
    return f"{_c_type(scalar.type)}({digits})"


def _indented(lines: list[str], depth: int) -> str:
    return "\n".join(f"{'  ' * depth}{line}" if line else "" for line in lines)
