"""The loop that answers siding's lines."""

import asyncio
import inspect
import json
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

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
    requests, write = _take_stdin(), _take_stdout()
    # Any function may return an awaitable, as a lambda or a decorator does.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    # A loop refers to its tasks only weakly.
    tasks: set[asyncio.Task[None]] = set()

    async def finish(call: _Call, awaitable: Awaitable[object]) -> None:
        try:
            result = await awaitable
        except BaseException as error:  # noqa: BLE001 - it is the event's outcome
            result = error
        write(call.reply(result))

    def begin(call: _Call, awaitable: Awaitable[object]) -> None:
        task = loop.create_task(finish(call, awaitable))
        tasks.add(task)
        task.add_done_callback(tasks.discard)

    def answer(call: _Call) -> None:
        try:
            result = handler(call.argument)
        except BaseException as error:
            # On the main thread an exit may be a signal's, and does end the process.
            if threads == 1 and isinstance(error, SystemExit | KeyboardInterrupt):
                raise
            result = error
        if inspect.isawaitable(result):
            loop.call_soon_threadsafe(begin, call, result)
        else:
            write(call.reply(result))

    calls = (kind(json.loads(line)) for line in requests)
    if threads == 1:
        for call in calls:
            answer(call)
        return
    with ThreadPoolExecutor(threads) as pool:
        for call in calls:
            pool.submit(answer, call)


def _take_stdin() -> BinaryIO:
    """Keep standard input for requests. A program that the handler runs would otherwise read them."""
    requests = os.fdopen(os.dup(0), "rb")
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return requests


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
