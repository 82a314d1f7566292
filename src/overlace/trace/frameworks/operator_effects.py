"""What a PyTorch operator does to its tensors, by its schema and by what schemas leave out."""

import re
from dataclasses import dataclass
from functools import cache

# Inductor's kernels have no schema, but touch only the tensors that they are given.
_GENERATED_KERNEL = r"triton_(?:poi|red|per|tem|for)_"
# What runs on tensors, as opposed to annotations and autograd's wrappers.
OPERATOR = rf"^(?:\w+::\w+$|{_GENERATED_KERNEL})"
COPY = "aten::copy_"

_SHAPE_ONLY = re.compile(
    r"aten::(\w+_like|new_(empty\w*|zeros|ones|full)|result_type|is_same_size)"
)
_RANDOM = re.compile(r"aten::(rand(n|int|perm)?(_like)?|native_dropout|_fused_dropout)")
_HOST_READ = re.compile(
    r"aten::(_local_scalar_dense|equal|nonzero|masked_select|bincount|_?unique\w*)"
)
# Arguments that are written although the schema may not say so.
_STATISTICS = ("running_mean", "running_var")
_SCRATCH = ("noise", "dropout_state", "reserve", "workspace", "found_inf", "growth_tracker")
_ARGUMENT = re.compile(r"(?:^|, )(?:\*, )?(\w+(?:\([^)]*\))?[^ ,]*) (\w+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Effects:
    """Numbers are positions among the arguments."""

    is_known: bool = False  # It touches nothing but the tensors that the execution trace lists.
    writes_all: bool = False
    reads: bool = True
    written: frozenset[int] = frozenset()
    statistics: frozenset[int] = frozenset()  # Written unless `training` is false.
    training: int | None = None
    dropout: int | None = None  # It draws random numbers unless this is 0.
    is_random: bool = False
    is_host_read: bool = False  # Its result, or its result's size, reaches Python.
    returns_views: bool = False
    returns_written: bool = False


@cache
def effects_of(name: str, schema: str) -> Effects:
    """
    >>> effects_of("aten::add_", "aten::add_(Tensor(a!) self, Tensor other) -> Tensor(a!)").written
    frozenset({0})
    """
    if not (name.startswith("aten::") and schema):
        return Effects(is_known=bool(re.match(_GENERATED_KERNEL, name)), writes_all=True)
    listed, _, returned = schema.partition("(")[2].rpartition(") -> ")
    arguments = _ARGUMENT.findall(listed)
    position = {argument: k for k, (_, argument) in enumerate(arguments)}
    written = {k for k, (kind, named) in enumerate(arguments) if "!" in kind or named in _SCRATCH}
    if name.endswith("_") and not name.endswith("__"):
        written.add(0)
    is_forward = "backward" not in name
    return Effects(
        is_known=True,
        reads=not _SHAPE_ONLY.fullmatch(name),
        written=frozenset(written),
        statistics=frozenset(position[n] for n in _STATISTICS if n in position and is_forward),
        training=position.get("training"),
        dropout=position.get("dropout_p", position.get("dropout")) if is_forward else None,
        is_random="generator" in position or bool(_RANDOM.fullmatch(name)),
        is_host_read=bool(_HOST_READ.fullmatch(name)),
        returns_views=bool(re.search(r"Tensor\([^!)]*\)", returned)),
        returns_written="!" in returned,
    )
