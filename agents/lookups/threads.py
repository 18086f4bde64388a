"""A bounded pool of threads for one blocking function.

`ThreadPoolExecutor` joins its threads at exit, so one hung query would keep the gate from stopping. It would also
queue without bound the calls that nobody waits for any more.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue

_Call = tuple[Callable[[str], object], str, Future[object], Callable[[], object]]


class Threads:
    def __init__(self, name: str, size: int) -> None:
        self._name, self._size = name, size
        self._start_afresh()

    async def run(self, function: Callable[[str], object], argument: str) -> object:
        """Waits for a free thread. Once cancelled, a call keeps its thread until the function returns."""
        loop, free, result = asyncio.get_running_loop(), self._free, Future[object]()
        await free.acquire()
        try:
            if len(self._busy) == self._started:
                threading.Thread(target=_work, args=(self._calls,), name=self._name, daemon=True).start()
                self._started += 1
        except RuntimeError:
            free.release()
            raise
        self._busy.add(result)

        def give_back() -> None:
            self._busy.discard(result)
            free.release()

        self._calls.put((function, argument, result, lambda: loop.call_soon_threadsafe(give_back)))
        return await asyncio.wrap_future(result)

    def close(self) -> None:
        """Does not wait: each thread ends when its call does."""
        for _ in range(self._started):
            self._calls.put(None)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._calls = SimpleQueue[_Call | None]()
        self._free = asyncio.Semaphore(self._size)
        self._busy: set[Future[object]] = set()
        self._started = 0


def _work(calls: SimpleQueue[_Call | None]) -> None:
    while call := calls.get():
        function, argument, result, give_back = call
        value, failure = None, None
        if wanted := result.set_running_or_notify_cancel():
            try:
                value = function(argument)
            except BaseException as error:
                # A future cannot carry StopIteration, and its waiter would never wake.
                stopped = isinstance(error, StopIteration)
                failure = RuntimeError().with_traceback(error.__traceback__) if stopped else error
        with suppress(RuntimeError):  # The event loop has closed.
            give_back()  # First, so that the waiter's next call finds this thread free.
        if wanted:
            result.set_exception(failure) if failure else result.set_result(value)
