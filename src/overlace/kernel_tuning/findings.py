"""One launch's limiter and findings, from its `readings`.

A finding's gain is a ceiling. It is what removing the waste would save, up to the point at which
the busiest unit that the remedy does not relieve is saturated.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from overlace.kernel_tuning.readings import UNITS
from overlace.kernel_tuning.remedies import NAMES, REMEDIES, STALLS, format_load
from overlace.units import counted, format_ns

_BUSY = 0.6  # Below this on every unit, Nsight Compute too speaks of latency.
_SATURATED = 0.8
_LEAST_GAIN = 1.05
_EMPTY_KERNEL_NS = 2_000  # About what a profiler measures of a kernel that does nothing.
_NOTABLE_STALL = 0.2
_SM_UNITS = ("issue", "integer", "fp16", "fp32", "fp64", "special", "tensor", "compute")
_L1_UNITS = ("l1", "shared")
_GLOBAL_STALLS = ("long_scoreboard", "lg_throttle", "drain")
_AT_THE_ROOF = ("dram", "fp32", "tensor")  # Their work is the algorithm's own.


class Finding(NamedTuple):
    kind: str
    evidence: str
    advice: str
    max_speedup: float | None


class Launch:
    """`launch[name]` is a reading, or 0 where it was not measured."""

    def __init__(self, readings: Mapping[str, Any]) -> None:
        self.readings = readings
        stalls = {k: v for k, v in readings["stalls"].items() if v and "selected" not in k}
        self.stalls = dict(sorted(stalls.items(), key=lambda stall: -stall[1]))
        self.loads = self._loads()
        self.busiest = max(self.loads.values(), default=0.0)
        # A full queue shows that a unit is the limiter before its mean load does.
        is_queueing = next(iter(self.stalls), "").endswith("throttle")
        self.is_busy = self.busiest >= (0.5 if is_queueing else _BUSY)
        self.bound = self._bound()

    def __getitem__(self, name: str) -> float:
        return self.readings[name] or 0

    def _loads(self) -> dict[str, float]:
        """Each unit's share of the whole time. A side counts only if no unit explains it."""
        loads = {unit: self[unit] for unit in UNITS if self.readings[unit] is not None}
        if "l1" in loads or "load_store" in loads:  # L1's own figure is of the active cycles.
            loads["l1"] = max(self["l1"] * (self["active"] or 1), loads.pop("load_store", 0))
        for side, units in (("compute", (*_SM_UNITS[:-1], "l1")), ("memory", ("dram", "l2", "l1"))):
            if self[side] < 1.1 * max(loads.get(unit, 0) for unit in units):
                loads.pop(side, None)
        return loads

    def _bound(self) -> str | None:
        if self.is_busy:
            if self["tensor"] > 0.95 * self.busiest:  # What feeds them is as busy as they are.
                return "tensor"
            unit = max(self.loads, key=self.loads.__getitem__)
            return "shared" if unit == "l1" and self["shared"] > _BUSY * self.busiest else unit
        if self.has_contended_atomics:
            return "atomics"
        if 0 < self["duration_ns"] < 2.5 * _EMPTY_KERNEL_NS:
            return "launch"
        if 0 < self["blocks"] < self["sm_count"] or 0 < self["waves"] < 0.25:
            return "grid"
        if next(iter(self.stalls), None) == "barrier" and self.stalls["barrier"] > _NOTABLE_STALL:
            return "barrier"
        # That no unit is busy takes the throughputs of both sides.
        sides = (("compute", "fp32"), ("memory", "l2"))
        is_known = all(any(self.readings[unit] is not None for unit in side) for side in sides)
        return "latency" if is_known or (self.stalls and "dram" in self.loads) else None

    @property
    def has_contended_atomics(self) -> bool:
        """Atomics on few addresses queue at one slice of L2, which its mean throughput hides."""
        if not self["atomics"]:
            return self["atomic_sectors"] > 0.15 * (self["cycles"] or math.inf)
        slice_share = self["busiest_slice_atomics"] or self["atomics"] * self["l2_slices"]
        return slice_share > 0.2 and self["atomics"] > 0.3 * self["l2"]

    def matters(self, units: tuple[str, ...], stalls: tuple[str, ...]) -> float:
        """The most of the time that hangs on a path: all if it is the limiter, else its stalls."""
        if self.bound in units or self.bound is None:
            return 1
        if len(self.stalls) > 3:
            return min(sum(self.stalls.get(reason, 0) for reason in stalls), 1)
        load = max(self.loads.get(unit, 0) for unit in units)
        elsewhere = sum(share for reason, share in self.stalls.items() if reason not in stalls)
        return min(load / self.busiest if self.is_busy else 1, 1 - elsewhere)

    def finding(
        self, kind: str, evidence: str, saved: float = 1, relief: Mapping[str, float] | None = None
    ) -> Finding:
        """`saved` is the most of the time that can go, and `relief` of each unit's load."""
        # A details page gives the SM's units over its active cycles, but their total over all.
        most = dict.fromkeys(_SM_UNITS, self["compute"] or 1)
        left = [
            min(load, most.get(unit, 1)) * (1 - (relief or {}).get(unit, 0))
            for unit, load in self.loads.items()
        ]
        floor = _EMPTY_KERNEL_NS / self["duration_ns"] if self["duration_ns"] else 0
        rest = min(max(1 - saved, floor, *left), 1)
        advice = REMEDIES.get(kind) or STALLS[kind][1]
        return Finding(kind, evidence, advice, round(1 / rest, 2) if rest else None)

    def findings(self) -> list[Finding]:
        """The largest gain first. What cannot gain is left out, unless it is the limiter."""
        if self.bound == "launch":
            evidence = (
                f"It takes {format_ns(int(self['duration_ns']))}, near an empty kernel's time"
            )
            return [self.finding("launch", evidence)._replace(max_speedup=None)]
        causes = [*_waste(self), *_idle_sms(self)]
        found = [f for f in causes if (f.max_speedup or math.inf) >= _LEAST_GAIN]
        # Low occupancy does not say what the warps that are there wait for.
        best = max((f.max_speedup or 1 for f in found if f.kind != "short_warps"), default=1)
        for symptom in _symptoms(self):
            gain = symptom.max_speedup or 1
            # It is worth naming where no cause accounts for most of it.
            is_unexplained = best < 1.5 or gain > 2 * best
            if is_unexplained and (symptom.kind == self.bound or gain >= _LEAST_GAIN):
                found.append(symptom)
        return sorted(found, key=lambda f: (-(f.max_speedup or 1), f.kind != self.bound))


def _waste(launch: Launch) -> Iterator[Finding]:
    """Work that the same result does not need."""
    in_global = launch.matters(("l1", "l2", "dram", "memory"), _GLOBAL_STALLS)
    in_shared = launch.matters((*_L1_UNITS, "memory"), ("short_scoreboard", "mio_throttle"))
    if launch.has_contended_atomics:
        count = launch["atomic_sectors"]
        evidence = f"{counted(count, 'atomic') if count else 'Atomics'} queue at L2"
        yield launch.finding("atomics", evidence, 1, dict.fromkeys(("atomics", "l2", "l1"), 1))
    if (share := launch["shared_atomics"]) > 0.1:
        evidence = f"Shared atomics take {share:.0%} of L1's cycles"
        relief = dict.fromkeys(_L1_UNITS, min(share / (launch["shared"] or share), 1))
        yield launch.finding("shared_atomics", evidence, share / (launch.busiest or 1), relief)
    if (share := launch["uncoalesced_share"]) > 0.1:
        evidence = f"Uncoalesced access wastes {share:.0%} of the global sectors"
        share *= 1 - min(launch["local_share"], 1)
        relief = dict.fromkeys(("l1", "l2", "memory"), share)
        # The caches may already merge the sectors, and then DRAM moves no byte too many.
        needed = launch.readings["needed_dram_share"]
        relief["dram"] = share if needed is None else min(share, max(1 - needed, 0))
        yield launch.finding("coalescing", evidence, share * in_global, relief)
    if (share := launch["bank_conflict_share"]) > 0.1:
        # Turing's data stage is full at half of its nominal peak, so compare like with like.
        l1 = launch["l1_data"] or launch.loads.get("l1") or 1
        of_l1 = min(launch["shared"] / l1, 1) or 1
        evidence = f"Bank conflicts are {share:.0%} of the shared memory's wavefronts"
        relief = {"shared": share, "l1": share * of_l1, "memory": share}
        yield launch.finding("bank_conflicts", evidence, share * min(of_l1, in_shared), relief)
    if (share := min(launch["local_share"], 0.99)) > 0.1:
        evidence = f"Local memory (spills or indexed arrays) is {share:.0%} of L1's traffic"
        relief = dict.fromkeys(("l1", "l2", "dram", "memory"), share)
        yield launch.finding("local_memory", evidence, share * in_global, relief)
    threads = launch["threads_per_block"]
    filled = threads / (32 * math.ceil(threads / 32)) if threads else 1
    if (lanes := launch["lanes"] or filled) < 0.75:
        kind = "partial_warps" if filled < 1.25 * lanes else "divergence"
        relief = dict.fromkeys((*_SM_UNITS, *_L1_UNITS), 1 - lanes)
        evidence = f"Only {32 * lanes:.3g} of a warp's 32 threads are active"
        yield launch.finding(kind, evidence, 1 - lanes, relief)


def _idle_sms(launch: Launch) -> Iterator[Finding]:
    """Too few warps to hide latency, or SMs without any."""
    blocks, sms, waves = launch["blocks"], launch["sm_count"], launch["waves"]
    if 0 < blocks < sms:
        evidence = f"The grid has {counted(blocks, 'block')} for {sms:.0f} SMs"
        yield launch.finding("grid", evidence, 1 - (waves or blocks / sms))
        return
    if launch.busiest >= _SATURATED:
        return
    if 0 < waves < _SATURATED:
        yield launch.finding("grid", f"The grid fills {waves:.0%} of one wave", 1 - waves)
        return
    if 1 < waves < 4 and (tail := 1 - waves / math.ceil(waves)) > 0.15:
        yield launch.finding("tail", f"The last of {waves:.3g} waves is partly empty", tail)
    elif 0 < launch["active"] < _SATURATED and launch["duration_ns"] > 10 * _EMPTY_KERNEL_NS:
        evidence = f"The SMs are idle for {1 - launch['active']:.0%} of the time"
        yield launch.finding("imbalance", evidence, 1 - launch["active"])
    achieved, possible = launch["achieved_occupancy"], launch["theoretical_occupancy"]
    if waves >= 4 and 0 < achieved < 0.7 * possible:
        evidence = f"Occupancy is {achieved:.0%} of a possible {possible:.0%}"
        yield launch.finding("short_warps", evidence, 1 - achieved / possible)
    # A busy kernel has warps enough, and one on tensor cores trades them for registers on purpose.
    lacks_warps = not launch.is_busy and launch["tensor"] < 0.2
    if 0 < (occupancy := launch["theoretical_occupancy"]) <= 0.5 and lacks_warps:
        limits = {
            "block_size": (launch["blocks_by_slots"], "Small blocks limit"),
            "registers": (launch["blocks_by_registers"], f"{launch['registers']} registers limit"),
            "shared_size": (launch["blocks_by_shared"], "Shared memory limits"),
        }
        if known := {kind: limit for kind, limit in limits.items() if limit[0]}:
            kind = min(known, key=lambda kind: known[kind][0])
            evidence = f"{known[kind][1]} occupancy to {occupancy:.0%}"
            yield launch.finding(kind, evidence, 1 - occupancy)


def _symptoms(launch: Launch) -> Iterator[Finding]:
    """The busiest unit, and what the warps wait for."""
    unit = launch.bound
    # The profiler's figure for L1 is higher where the SMs are idle for a part of the time.
    is_higher = launch["l1"] > launch.busiest + 0.015
    aside = f" (L1 {format_load(launch['l1'])} while its SM works)" if is_higher else ""
    if unit in launch.loads and launch.is_busy:
        load = launch.loads["l1" if unit == "shared" and "l1" in launch.loads else unit]
        name = NAMES.get(unit, unit)
        # Without the aside, quote the same figure as the list of throughputs.
        shown = max(launch["l1"], load) if unit == "l1" and not is_higher else load
        evidence = f"{name[0].upper()}{name[1:]} at {format_load(shown)} of peak{aside}"
        relieved = (*_L1_UNITS, "memory") if unit in _L1_UNITS else (unit,)
        has_next = any(other not in relieved for other in launch.loads)
        is_open = has_next and unit not in (*_AT_THE_ROOF, "compute", "memory")
        finding = launch.finding(unit, evidence, 1, dict.fromkeys(relieved, is_open))
        if unit in _AT_THE_ROOF and load < _SATURATED:
            finding = finding._replace(advice=f"{REMEDIES['unsaturated']} {finding.advice}")
        yield finding
    elif unit == "latency" and not launch.stalls:
        evidence = f"No unit is busy for over {launch.busiest:.0%} of the kernel's time{aside}"
        yield launch.finding(unit, evidence)
    if launch.busiest < _SATURATED and unit != "atomics":
        for reason, share in list(launch.stalls.items())[:2]:
            # Beside a busy unit, most stalls are only its queue.
            is_own = not launch.is_busy or reason in ("barrier", "membar")
            if reason in STALLS and share > _NOTABLE_STALL and is_own:
                evidence = f"Warps wait for {STALLS[reason][0]} in {share:.0%} of their cycles"
                yield launch.finding(reason, evidence, share)
