"""How an operation's time follows the samples: a share of it is fixed, and the rest proportional."""

import numpy as np

from overlace.program.costing.operators import cost_ratio
from overlace.program.costing.scenario import Scenario
from overlace.program.model import Program
from overlace.program.tables import Operations
from overlace.trace.arrays import Flags, Floats
from overlace.trace.frameworks.kernel_traits import Role, traits_of
from overlace.trace.frameworks.operators import Category, Phase
from overlace.trace.tables import Kind
from overlace.units import US

# What an operation takes however little it does, where the operator model does not say.
_FIXED_NS, _FIXED_COLLECTIVE_NS = 2 * US, 15 * US
_BEYOND_PROPORTION = 0.05  # Larger tensors fall out of the cache, and can get a slower kernel.
# This much of a kernel's time may be fixed beyond the estimate, as where it leaves SMs idle.
_DOUBT, _DOUBT_WITHOUT_SHAPES, _UNMODELLED_DOUBT = 0.1, 0.2, 0.4
_WIDE_TILE = 64


def time_ratios(program: Program, rows: Flags, factor: float, scenario: Scenario) -> Floats:
    """For each flagged operation, its time with `factor` times the samples over its time now."""
    ops = program.ops.take(rows)
    latency_ns = np.where(ops.is_collective, _FIXED_COLLECTIVE_NS, _FIXED_NS)
    latency = np.minimum(latency_ns / np.maximum(ops.alone_ns, 1), 1)
    computes, fixed = ops.is_kernel & ~ops.is_collective, latency.copy()
    doubt = _UNMODELLED_DOUBT * (computes | (ops.kind == Kind.GRAPH))
    if computes.any():
        ratio = cost_ratio(program, np.flatnonzero(rows)[computes], size=factor).likely
        modelled = np.flatnonzero(computes)[~np.isnan(ratio)]
        fixed[modelled] = (factor - ratio[~np.isnan(ratio)]) / (factor - 1)
        fixed = np.clip(fixed, -2 * _BEYOND_PROPORTION * ops.has_shapes, 1)
        doubt[modelled] = np.where(ops.has_shapes[modelled], _DOUBT, _DOUBT_WITHOUT_SHAPES)
    # Without shapes the model prices a guess, which the recorded grid can contradict.
    waves = (
        ops.blocks
        / np.array([g.device.sm_count or np.nan for g in program.gpus])[program.op_gpu[rows]]
    )
    by_grid = computes & ~ops.has_shapes & (waves > 0) & ~_streams_weights(program, ops)
    # In the backward pass, a small grid may loop over the samples instead of growing with them.
    idle = np.maximum(1 - waves, 0) * (ops.phase == Phase.FORWARD)
    tail = 1 - waves / (np.maximum(waves, 1) + 0.5)  # SMs run dry for about half a block's time.
    fixed = np.where(by_grid, np.clip(fixed, idle, latency + (1 - latency) * tail), fixed)
    if not any(program.operators.shapes):
        # Autocast's casts of weights then look like its casts of activations.
        casts = ops.has_role(Role.CAST)
        fixed[casts], doubt[casts] = (1 + fixed[casts]) / 2, 1
    more, less = fixed + doubt * (1 - fixed), np.minimum(fixed, fixed / 2)
    if factor > 1:
        fixed = scenario.pick(more, fixed, less - _BEYOND_PROPORTION)
    else:
        fixed = np.maximum(scenario.pick(less, fixed, more), 0)
    return fixed + (1 - fixed) * factor


def _streams_weights(program: Program, ops: Operations) -> Flags:
    """A product without a wide tile may fill the GPU and still be bound by its weights' traffic."""
    tiles = (traits_of(name).tile for name in program.op_names)
    is_wide = np.array([min(tile or (0, 0)) >= _WIDE_TILE for tile in tiles], dtype=np.bool_)
    is_product: Flags = ops.category == Category.MATMUL
    return is_product & ~is_wide[ops.name]
