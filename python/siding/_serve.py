"""The loop that answers siding's lines."""

import asyncio
import inspect
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from siding._events import Event, Result, read_event, write_outputs
from siding._failures import reply_to

Results = Sequence[Result | Exception] | None

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def serve(handler: Callable[[Event], Result | Awaitable[Result]], *, threads: int = 1) -> None:
    """Call `handler` for each event, until siding stops.

    It returns the event's outputs, or raises `Retry`, `Reject` or `Unavailable`. An `async` function
    gets as many events at once as `--concurrency` allows, and a plain one as many as it has `threads`.
    """
    _run(handler, _Single, threads)


def serve_batches(handler: Callable[[list[Event]], Results | Awaitable[Results]], *, threads: int = 1) -> None:
    """The same for `--batch-size`.

    `handler` returns one result or exception for each event, in order, or `None` if all have succeeded
    with no outputs. What it raises is the outcome of the whole batch.
    """
    _run(handler, _Batch, threads)


class _Single:
    def __init__(self, request: Any) -> None:
        if isinstance(request, list):
            sys.exit("siding has --batch-size, so the handler must be given to serve_batches")
        self.id = request["id"]
        self.argument = read_event(request)

    def reply(self, result: object) -> str:
        if not isinstance(result, BaseException):
            try:
                return _encode({"id": self.id, "outcome": "ok", "outputs": write_outputs(result, self.argument)})
            except (TypeError, ValueError, RecursionError) as error:
                result = error
        return _encode({"id": self.id, **reply_to(result)})


class _Batch:
    def __init__(self, request: Any) -> None:
        self.is_array = isinstance(request, list)
        self.calls = [_Single(each) for each in (request if self.is_array else [request])]
        self.argument = [call.argument for call in self.calls]

    def reply(self, results: object) -> str:
        if results is None:
            results = [None] * len(self.calls)
        if isinstance(results, list | tuple) and len(results) == len(self.calls):
            replies = ",".join(call.reply(result) for call, result in zip(self.calls, results, strict=True))
            return f"[{replies}]" if self.is_array else replies
        if not isinstance(results, BaseException):
            results = TypeError(f"the handler must return None, or a list of {len(self.calls)} results")
        return _encode({"id": self.calls[0].id, "whole_batch": True, **reply_to(results)})


_Call = _Single | _Batch


def _run(handler: Callable[[Any], Any], kind: type[_Call], threads: int) -> None:
    write = _take_stdout()
    calls = (kind(json.loads(line)) for line in sys.stdin.buffer)
    if inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__):
        asyncio.run(_run_async(handler, calls, write))
        return

    def answer(call: _Call) -> None:
        try:
            result = handler(call.argument)
        except Exception as error:  # noqa: BLE001 - any exception is the event's outcome
            result = error
        write(call.reply(result))

    if threads == 1:
        for call in calls:
            answer(call)
        return
    with ThreadPoolExecutor(threads) as pool:
        for call in calls:
            pool.submit(answer, call)


async def _run_async(handler: Callable[[Any], Any], calls: Iterator[_Call], write: Callable[[str], None]) -> None:
    async def answer(call: _Call) -> None:
        try:
            result = await handler(call.argument)
        except Exception as error:  # noqa: BLE001 - any exception is the event's outcome
            result = error
        write(call.reply(result))

    loop = asyncio.get_running_loop()
    tasks: set[asyncio.Task[None]] = set()

    def begin(call: _Call) -> None:
        task = loop.create_task(answer(call))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    def read() -> None:
        for call in calls:
            loop.call_soon_threadsafe(begin, call)

    await asyncio.to_thread(read)
    await asyncio.gather(*tasks)


def _take_stdout() -> Callable[[str], None]:
    """Keep standard output for replies. Whatever the handler prints goes to the log from now on."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    lock = threading.Lock()

    def write(reply: str) -> None:
        with lock:
            replies.write(reply.encode() + b"\n")
            replies.flush()

    return write
