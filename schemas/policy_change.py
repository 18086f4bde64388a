"""Changing the policy of a running gate."""

from typing import Literal

from pydantic import StrictBool

from secondpass.schemas.base import Message, Millis, Name, Request, SchemaVersion
from secondpass.schemas.policy import Policy
from secondpass.schemas.resolution import Note
from secondpass.schemas.state import EarlierPlace, PastAction


class PolicyChange(Request):
    """A record on `.policies`. It is written to every partition in one transaction, and each answers on `.events`."""

    schema_version: SchemaVersion = 1
    request_id: Name
    step: Literal["check", "apply"]
    """`check` changes nothing. Send `apply` only once all agree. It is refused only if the switch could not be made."""
    policy: Policy
    by: Name
    note: Note | None = None
    accept_empty_windows: StrictBool = False
    """Go ahead although some past actions cannot be counted in a new limit."""


class EarlierAction(Message):
    """An action in the audit trail, as a new limit or a new history must count it."""

    subject: str
    id: str
    number: int
    at: Millis
    collected_at: Millis | None = None
    """Where a caller came for it later. Its places count from then."""
    places: list[EarlierPlace] = []
    past: PastAction | None = None
    erased_from: list[str] | None = None
    """The keys of the windows that should count it, and cannot since its subject was erased."""


class Backfill(Message):
    """Applying one twice changes nothing, since each action is kept under its own number."""

    actions: list[EarlierAction]
    last: bool = False
