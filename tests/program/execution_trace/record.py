"""Writes this folder's files with PyTorch on a CPU: `python record.py`.

The expected dependencies do not come from schemas. Each operator is run again on copies of its
tensors, to see which elements it changes and whether it draws random numbers.
"""

import gzip
import json
import tempfile
from itertools import combinations
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.profiler import ExecutionTraceObserver, profile, record_function

TYPES = {"float": torch.float32, "double": torch.float64, "long int": torch.int64}
STORAGE_ELEMENTS = 2048


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Conv2d(2, 4, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.right = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Dropout())
        self.q, self.k, self.v = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        x = torch.cat([self.left(x), self.right(x)], 1).flatten(2).transpose(1, 2)
        scores = (self.q(x) @ self.k(x).transpose(1, 2)).softmax(-1)
        return x + functional.dropout(scores @ self.v(x))


def step(model, optimizer, x, flat, mean, variance):
    with record_function("model::forward"):
        loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    flat[:8].sin_()
    flat[8:].cos_()
    torch.tanh(flat[:4], out=flat[12:])
    flat.view(4, 4)[:, 0].exp_()
    for shifted in (x + 1, x * 3):  # The schema does not say that this writes the statistics.
        functional.batch_norm(shifted, mean, variance, training=True)
    mean.neg()


def record(folder):
    """Profile three steps, and observe the second."""
    model = Branches()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=True)
    state = model, optimizer, torch.rand(2, 2, 3, 3), torch.rand(16), torch.rand(2), torch.rand(2)
    step(*state)
    observer = ExecutionTraceObserver().register_callback(str(folder / "observed.json"))
    with profile() as profiler:
        step(*state)
        observer.start()
        step(*state)
        observer.stop()
        step(*state)
    observer.unregister_callback()
    profiler.export_chrome_trace(str(folder / "profile.json"))
    events = json.loads((folder / "profile.json").read_text())["traceEvents"]
    kept = [
        {key: event[key] for key in ("ph", "cat", "name", "pid", "tid", "ts", "dur")}
        | {"args": {"Record function id": event["args"]["Record function id"]}}
        for event in events
        if event.get("cat") in ("cpu_op", "user_annotation")
    ]
    return (folder / "observed.json").read_text(), kept


def outermost(text):
    nodes = {node["id"]: node for node in json.loads(text)["nodes"]}
    for node in nodes.values():
        node.update({attribute["name"]: attribute["value"] for attribute in node["attrs"]})

    def is_inner(node):
        parent = nodes[node["ctrl_deps"]]
        return parent is not node and (parent["op_schema"] or is_inner(parent))

    operators = [n for _, n in sorted(nodes.items()) if n["op_schema"] and not is_inner(n)]
    # A storage's id stands for its address, so give each allocation an id of its own.
    renamed = {}
    for node in operators:
        given, returned = (list(tensors(node[key]["values"])) for key in ("inputs", "outputs"))
        for new in {tensor[1] for tensor in returned} - {tensor[1] for tensor in given}:
            renamed[new] = node["id"] * 10**6 + new
        for tensor in given + returned:
            tensor[1] = renamed.get(tensor[1], tensor[1])
    return operators


def tensors(value):
    if isinstance(value, list):
        yield from [value] if value[5:] == ["cpu"] else (t for v in value for t in tensors(v))


class Replay:
    """Runs operators on storages that begin with random numbers."""

    def __init__(self):
        self.storages = {}
        torch.manual_seed(0)

    def value(self, value, shape, strides, kind, seen):
        if kind.startswith("GenericList"):
            items = zip(value, shape, strides, kind[12:-1].split(","), strict=False)
            return [self.value(*item, seen) for item in items]
        if value == "<None>" or "nullptr" in kind:
            return None
        if not kind.startswith("Tensor"):
            return torch.device(value) if kind == "Device" else value
        _, storage, offset, *_ = value
        dtype = TYPES.get(kind[7:-1], torch.bool)
        seeded = torch.Generator().manual_seed(storage)
        storage = storage, dtype  # Python's numbers become tensors without an operator.
        if storage not in self.storages:
            numbers = torch.rand(STORAGE_ELEMENTS, generator=seeded)
            self.storages[storage] = (numbers * dtype.is_floating_point).to(dtype)
        elements = torch.arange(STORAGE_ELEMENTS).as_strided(shape, strides, offset).flatten()
        seen.update((storage, element) for element in elements.tolist())
        return self.storages[storage].as_strided(shape, strides, offset)

    def values(self, listed, seen):
        columns = (listed[key] for key in ("values", "shapes", "strides", "types"))
        return [self.value(*item, seen) for item in zip(*columns, strict=True)]

    def run(self, node):
        """Return the places that it was given, and those that it changed."""
        name, _, overload = node["op_schema"].partition("(")[0][6:].partition(".")
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        given = set()
        values = self.values(node["inputs"], set() if name == "ones_like" else given)
        targets = self.values(node["outputs"], set())
        before, random = {k: s.clone() for k, s in self.storages.items()}, torch.get_rng_state()
        names = (argument.name for argument in operator._schema.arguments)
        results = operator(**dict(zip(names, values, strict=True)))
        results = results if isinstance(results, tuple) else [results]
        for target, result in zip(targets, results, strict=False):
            is_new = torch.is_tensor(target) and target.data_ptr() != result.data_ptr()
            if is_new and "empty" not in name:
                target.copy_(result)
        changed = {
            (k, element)
            for k, now in self.storages.items()
            for element in (~now.isclose(before[k], 0, 0, True)).nonzero().flatten().tolist()
        }
        return given, changed | (set() if random.equal(torch.get_rng_state()) else {"random"})


def dependencies(operators):
    """Pairs of record function ids."""
    replay = Replay()
    uses = [(node["rf_id"], *replay.run(node)) for node in operators]
    return [
        (a, b)
        for (a, a_given, a_changed), (b, b_given, b_changed) in combinations(uses, 2)
        if a_changed and b_changed and (a_changed & (b_given | b_changed) or a_given & b_changed)
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        text, events = record(Path(temporary))
    profiled = {"traceEvents": events, "dependencies": dependencies(outermost(text))}
    for name, content in (("observed", text), ("profile", json.dumps(profiled))):
        packed = gzip.compress(content.encode(), mtime=0)
        Path(__file__).with_name(f"{name}.json.gz").write_bytes(packed)
