"""Runs one function over a job's parts: here, in local processes, or on a Dask cluster."""

import importlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TypeVar

from overlace import progress
from overlace.errors import OverlaceError, missing_extra
from overlace.formats.packed.compression import SUFFIX
from overlace.job.parts import Part

Result = TypeVar("Result")

# Starting workers takes about two seconds, in which this much could have been read here.
_LEAST_PARTS, _LEAST_BYTES = 48, 30_000_000
_PACKING_RATIO = 15
_TRIES = 3
_CONNECT_S = 10
_ONE_THREAD = {"POLARS_MAX_THREADS": "1", "OMP_NUM_THREADS": "1"}


def map_parts(
    work: Callable[[Part], Result], parts: Sequence[Part], cluster: str | None
) -> list[Result]:
    """The results come in the parts' order, wherever they were made."""
    if cluster is not None:
        done = _on_cluster(work, parts, cluster)
    elif _is_worth_processes(parts):
        done = _in_processes(work, parts)
    elif len(parts) == 1:
        return [work(parts[0])]
    else:
        done = ((position, _without_progress(work, part)) for position, part in enumerate(parts))
    results: dict[int, Result] = {}
    for position, result in done:
        results[position] = result
        if len(parts) > 1:
            progress.report(f"Reading {len(parts):,} ranks", len(results) / len(parts))
    return [results[position] for position in range(len(parts))]


def _without_progress(work: Callable[[Part], Result], part: Part) -> Result:
    """A job's progress is one line, not one for each file."""
    with progress.reported_to(lambda task, share_done: None):
        return work(part)


def _is_worth_processes(parts: Sequence[Part]) -> bool:
    if len(parts) < 2 or any(part.given is not None for part in parts):
        return False
    import loky

    if loky.cpu_count() < 2:
        return False
    ratios = (_PACKING_RATIO if re.search(f"{SUFFIX}$", part.name) else 1 for part in parts)
    sizes_bytes = (part.size_bytes * ratio for part, ratio in zip(parts, ratios, strict=True))
    return len(parts) >= _LEAST_PARTS or sum(sizes_bytes) >= _LEAST_BYTES


def _in_processes(
    work: Callable[[Part], Result], parts: Sequence[Part]
) -> Iterator[tuple[int, Result]]:
    """A worker that dies, as for want of memory, takes the pool with it. A smaller one goes on."""
    import loky

    left, workers = dict(enumerate(parts)), min(loky.cpu_count(), len(parts))
    for _ in range(_TRIES):
        pool = loky.ProcessPoolExecutor(workers, env=_ONE_THREAD)
        try:
            positions = {pool.submit(work, part): position for position, part in left.items()}
            for future in loky.as_completed(positions):
                yield positions[future], future.result()
                del left[positions.pop(future)]
            return
        except loky.BrokenProcessPool:
            workers = max(workers // 2, 1)
        finally:
            pool.shutdown(kill_workers=bool(left))
    raise _killed(next(iter(left.values())))


def _killed(part: Part) -> OverlaceError:
    return OverlaceError(
        f"Workers keep dying while they read {part.name}. They may need more memory."
    )


def _on_cluster(
    work: Callable[[Part], Result], parts: Sequence[Part], address: str
) -> Iterator[tuple[int, Result]]:
    try:
        distributed = importlib.import_module("distributed")
    except ImportError as error:
        raise OverlaceError(missing_extra("--cluster takes Dask", "cluster")) from error
    with ExitStack() as stack:
        target = address
        if address == "local":
            count = min(os.cpu_count() or 1, len(parts))
            options = {"threads_per_worker": 1, "dashboard_address": None, "env": _ONE_THREAD}
            target = stack.enter_context(distributed.LocalCluster(n_workers=count, **options))
        try:
            client = stack.enter_context(
                distributed.Client(target, timeout=_CONNECT_S, set_as_default=False)
            )
        except (OSError, ValueError) as error:
            raise OverlaceError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        futures = [client.submit(work, part.with_absolute_paths(), pure=False) for part in parts]
        positions = {future.key: position for position, future in enumerate(futures)}
        pending = distributed.as_completed(futures, loop=client.loop)
        del futures  # So that the cluster can drop each result once it is here.
        for future in pending:
            try:
                yield positions[future.key], future.result()
            except distributed.KilledWorker as error:
                raise _killed(parts[positions[future.key]]) from error
            except ImportError as error:
                raise OverlaceError(f"The cluster's workers need overlace too: {error}.") from error
