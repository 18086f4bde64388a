"""How far an executor has got in one partition of `.execute`.

With each offset it commits how far it may have started, and it commits that before it starts. So whoever takes over
knows which records may already have had an effect, even after a crash.
"""

from dataclasses import dataclass, field
from typing import Self

from aiokafka.structs import OffsetAndMetadata
from pydantic import ValidationError

from secondpass.schemas import wire
from secondpass.schemas.base import Message, Millis


class _Metadata(Message):
    started_before: int
    lost_before: int


@dataclass
class Progress:
    next: int
    """The offset after the last record that was taken."""
    inherited_before: int
    """An earlier process may have called a handler for the records before this."""
    lost_before: int
    """The group's offsets were lost, so the records before this may even be finished."""
    started_before: int = 0
    newest: Millis = 0
    """The latest timestamp of a record that was taken."""
    unfinished: set[int] = field(default_factory=set)

    @classmethod
    def resume(cls, committed: OffsetAndMetadata | None, first: int, end: int) -> Self:
        if committed is None or committed.offset > end:
            return cls(first, 0, end)
        start = max(first, committed.offset)
        try:
            said = _Metadata.model_validate_json(committed.metadata or "")
        except ValidationError:  # An operator has reset the offsets, or the first release committed them.
            return cls(start, end, 0)
        return cls(start, said.started_before, said.lost_before)

    @property
    def finished_before(self) -> int:
        return min(self.unfinished, default=self.next)

    def to_commit(self, *, final: bool) -> OffsetAndMetadata:
        """Until the `final` commit, all that was taken may be started at any moment."""
        started = max(self.inherited_before, self.started_before if final else self.next)
        said = _Metadata(started_before=started, lost_before=self.lost_before)
        return OffsetAndMetadata(self.finished_before, wire.dumps(said).decode())
