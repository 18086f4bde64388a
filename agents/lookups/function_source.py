"""A service that is a Python function of the path."""

import asyncio
import inspect
import pkgutil
import traceback
from collections.abc import Callable
from pathlib import PurePath

from secondpass.agents.lookups.plain_json import NotPlain, plain_json
from secondpass.agents.lookups.source import FetchFailed, ServiceError
from secondpass.agents.lookups.threads import Threads

Function = Callable[[str], object]


class FunctionSource:
    def __init__(self, name: str, function: Function | str, concurrency: int) -> None:
        self._function = _imported(name, function) if isinstance(function, str) else function
        _check_signature(name, self._function)
        self._threads = None if inspect.iscoroutinefunction(self._function) else Threads(f"lookup-{name}", concurrency)

    async def fetch(self, path: str, traceparent: str | None = None) -> bytes | None:
        try:
            value = await self._threads.run(self._function, path) if self._threads else self._function(path)
            if inspect.isawaitable(value):
                value = await value
            return None if value is None else plain_json(value)
        except NotPlain as error:
            raise FetchFailed(f"the function returned {error}", transient=False, outage=False) from None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from None
            raise FetchFailed(self._describe(error)) from None

    async def close(self) -> None:
        if self._threads:
            self._threads.close()

    def _describe(self, error: BaseException) -> str:
        """Its type and line, without its text: database drivers quote their connection strings."""
        frames = traceback.extract_tb(error.__traceback__)
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        frame = ([frame for frame in frames if code and frame.filename == code.co_filename] or frames)[-1]
        return f"the function raised {type(error).__name__} at {PurePath(frame.filename).name}:{frame.lineno}"


def _imported(name: str, target: str) -> Function:
    try:
        function: Function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ServiceError(f"cannot import {target} for the service {name}: {error}") from None
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
        raise ServiceError(f"importing {target} for the service {name} raised {where}") from None
    return function


def _check_signature(name: str, function: Function) -> None:
    try:
        inspect.signature(function).bind("/")
    except TypeError:
        raise ServiceError(f"the service {name} must be a URL, or a function of one argument, the path") from None
    except ValueError:
        pass  # Some built-in functions do not tell.
