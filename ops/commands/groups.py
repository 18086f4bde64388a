"""Groups of options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def with_options(**groups: Callable[..., object]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Replaces each named parameter of a command by the options of a function, and passes what that returns.

        @app.command()
        @with_options(critic=critic_options)
        def check(file: Path, critic: CriticSettings) -> None: ...

    A group reports bad input by raising `typer.BadParameter`.
    """

    def decorate(command: Callable[..., Result]) -> Callable[..., Result]:
        own = _parameters(command)
        if missing := groups.keys() - own.keys():
            raise TypeError(f"{command.__name__} has no parameter {', '.join(sorted(missing))}")
        members = {name: _parameters(group) for name, group in groups.items()}
        spliced = [parameter for name, parameter in own.items() if name not in groups]
        spliced += [parameter for parameters in members.values() for parameter in parameters.values()]

        @functools.wraps(command)
        def run(**values: Any) -> Result:
            built = {name: groups[name](**{key: values.pop(key) for key in keys}) for name, keys in members.items()}
            return command(**values, **built)

        # Typer reads both. Signature refuses a name that two groups share.
        run.__signature__ = inspect.Signature(spliced)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in spliced}
        return run

    return decorate


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    # Keyword-only, so that a required option may follow one with a default.
    parameters = inspect.signature(function, eval_str=True).parameters
    return {name: parameter.replace(kind=parameter.KEYWORD_ONLY) for name, parameter in parameters.items()}
