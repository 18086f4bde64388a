"""Between a Python function's parameters and a proposal's arguments."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from secondpass.schemas import wire
from secondpass.streams.client.arguments import as_json, require_approved
from secondpass.streams.client.errors import NothingHappened


class Parameters:
    """Those in `ignore`, and `self` or `cls`, are the host's: the gate never sees them, and nobody can correct them."""

    def __init__(self, function: Callable[..., Any], ignore: Collection[str]) -> None:
        self._function, self._signature = function, inspect.signature(function)
        parameters = self._signature.parameters
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator cannot be guarded: it would act after its result had been reported")
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()):
            raise TypeError("a guarded function must name its parameters, without *args or **kwargs")
        self._judged = parameters.keys() - {"self", "cls", *ignore}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if hasattr(self._function, "raw_function"):  # pydantic's validate_call, which converts them after our check.
            for name in self._judged:
                if bound.arguments[name] is not self._signature.parameters[name].default:
                    bound.arguments[name] = self._type(name).validate_python(bound.arguments[name])
        return bound

    def arguments(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        """Defaults are judged too, but None where it is the default counts as absent."""
        parameters = self._signature.parameters
        return {
            name: as_json(value)
            for name, value in bound.arguments.items()
            if name in self._judged and not (value is None and parameters[name].default is None)
        }

    def context(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        return {name: value for name, value in bound.arguments.items() if name not in self._judged}

    def approved(self, bound: inspect.BoundArguments, approved: dict[str, Any]) -> inspect.BoundArguments:
        """Rebuilds each value that is not the approved one: a person corrected it, or it changed while we waited."""
        current = self.arguments(bound)
        try:
            if unknown := approved.keys() - self._judged:
                raise TypeError(f"there is no parameter {', '.join(sorted(unknown))}")
            for name in current.keys() - approved.keys():
                if self._signature.parameters[name].default is not None:
                    raise TypeError(f"{name} is missing")
                bound.arguments[name] = None
            for name, value in approved.items():
                if name not in current or wire.digest(current[name]) != wire.digest(value):
                    bound.arguments[name] = self._type(name).validate_json(wire.dumps(value))
        except Exception as error:
            raise NothingHappened(f"The approved arguments do not fit the function: {error}") from error
        require_approved(dict, self.arguments(bound), approved)
        return bound

    def _type(self, name: str) -> TypeAdapter[Any]:
        return TypeAdapter(get_type_hints(self._function, include_extras=True).get(name, Any))
