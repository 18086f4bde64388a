"""What every message shares: a frozen base class, names and times."""

import time
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

SchemaVersion = Literal[1]
Millis = int
"""A time on the gate's clock, or a span of it. Whole milliseconds replay exactly."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def wall_clock() -> Millis:
    return time.time_ns() // 1_000_000


def to_millis(moment: datetime) -> Millis:
    return (moment - EPOCH) // _MILLISECOND


@lru_cache(maxsize=256)  # A batch names the same few moments again and again.
def to_time(millis: Millis) -> datetime:
    return EPOCH + millis * _MILLISECOND


def _written_out(value: object) -> object:
    # pydantic would guess whether a bare number counts seconds or milliseconds.
    if isinstance(value, datetime) or (isinstance(value, str) and ":" in value):
        return value
    raise ValueError("write a time as in 2026-12-25T20:00:05Z")


Time = Annotated[AwareDatetime, BeforeValidator(_written_out)]
Name = Annotated[str, Field(strict=True, min_length=1, max_length=256, pattern=r"\S")]
Confidence = Annotated[float, Field(strict=True, ge=0, le=1)]


_Value = TypeVar("_Value")


class computed_once(cached_property[_Value]):
    """Before Python 3.12, `cached_property` takes a lock that costs more than most of what it saves."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        instance.__dict__[self.attrname] = value = self.func(instance)
        return value


class Message(BaseModel):
    """Frozen. On the wire, a field that defaults to None is left out while it is None."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, ignored_types=(computed_once,))
    _required: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls._required = frozenset(name for name, field in cls.model_fields.items() if field.is_required())

    def on_wire(self) -> dict[str, Any]:
        required = self._required
        return {name: value for name, value in self.__dict__.items() if value is not None or name in required}


class Written(Message):
    """A message that several records carry, and so keeps its JSON once `wire.dumps` has written it."""

    # A slot, so that it is no field, is not compared, and does not pass to a changed copy.
    __slots__ = ("_json",)
    _defaults: ClassVar[dict[str, Any]] = {}
    _names: ClassVar[set[str]] = set()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls._defaults = {name: field.default for name, field in cls.model_fields.items()}
        cls._names = set(cls._defaults)


class Request(Message):
    """A message from outside. Unknown fields are refused: a misspelt safeguard must not pass for an absent one."""

    model_config = ConfigDict(extra="forbid")


def clip(text: str, length: int = 500) -> str:
    """Bounds text that someone else wrote."""
    return text if len(text) <= length else text[: length - 1] + "…"


def explain(error: ValidationError) -> str:
    """The first few faults, each with its field, and none of the input."""
    faults = error.errors(include_input=False, include_url=False, include_context=False)[:5]
    return clip("; ".join(f"{'.'.join(map(str, fault['loc'])) or 'message'}: {fault['msg']}" for fault in faults))
