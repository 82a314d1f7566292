"""Each `mark` stands for a launch. Its name lists the ranges that it should lie in."""

import asyncio
import inspect
import threading
from contextlib import suppress

import nvtx

import overlace


def mark(expected):
    with overlace.range(f"in:{expected}"):
        pass


@overlace.range("recursive")
def recurse(depth):
    mark(",".join(["recursive"] * depth))
    return depth if depth == 3 else recurse(depth + 1)


@overlace.range("generator")
def generate():
    mark("generator")
    try:
        given = yield 1
        yield given
    except KeyError:
        mark("generator")
        yield "caught"
    finally:
        mark("generator")
    return "returned"


@overlace.range("coroutine")
async def compute():
    mark("coroutine")
    await asyncio.sleep(0)
    mark("coroutine")
    return 7


@overlace.range("cancelled")
async def wait_for_ever():
    try:
        await asyncio.Event().wait()
    finally:
        mark("cancelled")


@overlace.range("stream")
async def stream():
    try:
        for item in range(3):
            await asyncio.sleep(0)
            mark("stream")
            yield item
    finally:
        await asyncio.sleep(0)
        mark("stream")


async def bystander():
    mark("")
    await asyncio.sleep(0)
    mark("")


async def run_tasks():
    waiting = asyncio.create_task(wait_for_ever())
    assert await asyncio.gather(compute(), bystander()) == [7, None]
    waiting.cancel()
    with suppress(asyncio.CancelledError):
        await waiting
    assert waiting.cancelled()
    assert [item async for item in stream()] == [0, 1, 2]
    left = stream()
    await anext(left)
    mark("")
    await left.aclose()


def hold(name):
    with overlace.range(name):
        yield


def share(shared, barrier):
    with shared:
        barrier.wait()
        mark("shared")
    barrier.wait()
    mark("")


assert recurse(1) == 3
assert inspect.isgeneratorfunction(generate)
assert inspect.iscoroutinefunction(compute)
assert inspect.isasyncgenfunction(stream)
assert recurse.__name__ == "recurse"

with suppress(ValueError), overlace.range("failing"):
    raise ValueError
mark("")

steps = generate()
assert next(steps) == 1
mark("")
assert steps.send("sent") == "sent"
assert steps.throw(KeyError()) == "caught"
try:
    next(steps)
except StopIteration as stop:
    assert stop.value == "returned"
steps = generate()
next(steps)
steps.close()

first, second = hold("first"), hold("second")
next(first), next(second)
next(first, None)
mark("second")
finisher = threading.Thread(target=second.close)
finisher.start()
finisher.join()
mark("")

asyncio.run(run_tasks())

together = (overlace.range("shared"), threading.Barrier(3))
threads = [threading.Thread(target=share, args=together) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

with nvtx.annotate("annotated", domain="library"), overlace.range("größe"):
    started = nvtx.start_range("started")
    mark("annotated,größe,started")
    nvtx.end_range(started)
mark("")
