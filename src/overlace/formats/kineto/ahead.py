"""Decodes a large trace in a worker process, while the command is still importing its libraries."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from overlace import progress

if TYPE_CHECKING:
    from overlace.formats.kineto.gathering import Ending, Rows

LEAST_BYTES = 1 << 20  # On disk, where a packed trace is some 15 times smaller.

_pipes: dict[Path, IO[bytes]] = {}


class NotReadError(Exception):
    """There is no worker, or it failed. Reading the file here gives the result, or says why not."""


@contextmanager
def reading_ahead(paths: Sequence[Path]) -> Iterator[None]:
    """A job of several files has workers of its own."""
    with ExitStack() as stack:
        with suppress(OSError):
            if len(paths) == 1 and paths[0].stat().st_size >= LEAST_BYTES:
                worker = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, paths[0]],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
                stack.enter_context(worker)
                stack.callback(worker.kill)
                stack.callback(_pipes.clear)
                assert worker.stdout
                _pipes[paths[0]] = worker.stdout
        yield


def received(path: Path) -> Iterator["Rows | Ending"]:
    """What `gathered` yields for this file."""
    if path not in _pipes:
        raise NotReadError
    with _pipes.pop(path) as pipe:
        while True:
            try:
                piece, task, share_done = pickle.load(pipe)
            except Exception as error:  # A stream that is cut or garbled can raise anything.
                raise NotReadError from error
            if piece is None:
                return
            progress.report(task, share_done)
            yield piece


def _send(path: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from overlace.formats.base import Source
    from overlace.formats.kineto.gathering import gathered, recognises

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End with the command, however that ends.
    if not recognises(source := Source(path)):
        return
    latest: list[object] = []

    def listen(task: str, share_done: float) -> None:
        latest[:] = task, share_done

    # A thread waits at the full pipe, so that decoding goes on until the command is ready.
    with open(1, "wb") as pipe, ThreadPoolExecutor(1) as writer, progress.reported_to(listen):
        for piece in gathered(source):
            writer.submit(pipe.write, pickle.dumps((piece, *latest)))
        writer.submit(pipe.write, pickle.dumps((None, *latest)))


if __name__ == "__main__":
    import gc

    gc.disable()  # Events form no cycles.
    _send(Path(sys.argv[1]))
