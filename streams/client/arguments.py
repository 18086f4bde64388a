"""Makes what the gate judges exactly what a tool runs with.

A tool reads the model's arguments before it runs: it fills in defaults, and may take "7000" for 7000. So the gate is
given the values after that reading, and the tool is run only with input that it reads as the approved values.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from typing import Any, NoReturn

import jsonschema_rs
from pydantic import BaseModel, RootModel, ValidationError, create_model

from secondpass.schemas import wire
from secondpass.schemas.base import clip, explain
from secondpass.streams.client.approval import plain
from secondpass.streams.client.errors import NothingHappened

Read = Callable[[dict[str, Any]], dict[str, Any]]
"""From a call's arguments to the values that the tool would get, as JSON. Raises InvalidArguments."""


class InvalidArguments(ValueError):
    """The tool would refuse the model's arguments, or might read them otherwise than the gate. Nothing was proposed."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"Not carried out. The arguments do not fit the tool ({cause}). Correct them and try again.")
        self.cause = cause


class _Set(list[Any]):
    """A list whose order means nothing."""


def as_json(value: Any) -> Any:
    """Like `plain`, but a model's serializers can neither hide nor change a value that the tool will get."""
    match value:
        case RootModel():
            return as_json(value.root)
        case BaseModel() if isinstance(dumped := plain(value), dict):
            for name, field in type(value).model_fields.items():
                with suppress(ValueError):  # Only the model's own serializer can write a type of the host's.
                    dumped[field.serialization_alias or name] = as_json(getattr(value, name))
            return dumped
        case Mapping():
            return {key: as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [as_json(item) for item in value]
        case set() | frozenset():  # In one order, or another process would ask again with other arguments.
            return _Set(sorted(map(as_json, value), key=wire.dumps))
    return plain(value)


def by_model(model: type[BaseModel], injected: Collection[str] = (), *, from_json: bool = False) -> Read:
    """For a tool that validates with a pydantic model. Its `injected` fields are the host's, and are not judged."""
    if injected:
        unchecked: dict[str, Any] = dict.fromkeys(injected, (Any, None))
        model = create_model(model.__name__, __base__=model, **unchecked)

    def read(arguments: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in arguments.items() if name not in injected}
        try:
            values = model.model_validate_json(wire.dumps(given)) if from_json else model.model_validate(plain(given))
        except ValidationError as error:
            raise InvalidArguments(explain(error)) from None
        return {name: value for name, value in as_json(values).items() if value is not None or name in given}

    return read


def by_schema(schema: Mapping[str, Any]) -> Read:
    """For a tool of which only the JSON Schema is known. A value that fits it leaves the tool nothing to convert."""
    properties = schema.get("properties") or {}
    defaults = {name: each.get("default") for name, each in properties.items() if isinstance(each, Mapping)}
    try:
        validator = jsonschema_rs.validator_for(dict(schema), validate_formats=False, retriever=_no_remote_schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        validator = None  # The policy's own schema and rules still apply.

    def read(arguments: dict[str, Any]) -> dict[str, Any]:
        for error in validator.iter_errors(arguments) if validator else ():
            if error.instance is not None:  # Models send null for an argument that they mean to leave out.
                path = ".".join(map(str, error.instance_path)) or "arguments"
                raise InvalidArguments(clip(f"{path}: {error.message}", 300))
        return {name: value for name, value in defaults.items() if value is not None} | arguments

    return read


def filled_in(asked: Any, values: Any) -> list[list[str | int]]:
    """The paths of the values that the tool added to the model's arguments."""
    parts: list[tuple[str | int, Any, Any]] = []
    added: list[list[str | int]] = []
    if isinstance(asked, list) and isinstance(values, list):
        parts = list(zip(count(), asked, values))
    # A name that has gone may be an alias, and then an added value is the model's after all.
    elif isinstance(asked, dict) and isinstance(values, dict) and asked.keys() <= values.keys():
        parts, added = [(name, asked[name], values[name]) for name in asked], [[n] for n in values if n not in asked]
    return added + [[step, *path] for step, before, after in parts for path in filled_in(before, after)]


def runnable(read: Read, asked: dict[str, Any], approved: dict[str, Any]) -> dict[str, Any]:
    """What to give the tool: the model's arguments with any corrections. Raises NothingHappened if none will do."""
    # An unchanged value goes as the model wrote it, since reading it twice may not give the same as reading it once.
    before = read(asked)
    kept = {name: value for name, value in asked.items() if name in approved or name not in before}
    arguments = kept | {name: value for name, value in approved.items() if not _same(before.get(name), value)}
    require_approved(read, arguments, approved)
    return arguments


def require_approved(read: Read, arguments: dict[str, Any], approved: dict[str, Any]) -> None:
    """Raises NothingHappened unless the tool would read these arguments as the approved values."""
    try:
        values = read(arguments)
    except InvalidArguments as error:
        raise NothingHappened(f"The approved arguments do not fit the tool: {error.cause}") from error
    if differing := sorted(name for name in values | approved if not _same(values.get(name), approved.get(name))):
        raise NothingHappened(f"The tool would run with another value than was approved for: {', '.join(differing)}.")


def _same(one: Any, other: Any) -> bool:
    """Null and absent are the same, as are 5 and 5.0, and two spellings of one time."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(one.get(name), other.get(name)) for name in one | other)
    if isinstance(one, list) and isinstance(other, list):
        if isinstance(one, _Set):
            other = sorted(other, key=wire.dumps)
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, str) and isinstance(other, str) and one != other and ":" in one:
        with suppress(ValueError):
            return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def _no_remote_schema(uri: str) -> NoReturn:
    raise ValueError(f"{uri} is not fetched")
