"""Reads a file of labelled rows. A row that cannot be read is an error, never a catch."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from secondpass.ops.evaluation.seeding import seed_errors
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.lines import STDIN, read_lines, source_name
from secondpass.schemas import wire
from secondpass.schemas.base import explain
from secondpass.schemas.evaluation import EvalRow
from secondpass.schemas.policy import Policy


def read_objects(path: Path, name: str | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    for line in read_lines(path):
        where = f"{name or source_name(path)}:{line.number}"
        if line.size > wire.MAX_RECORD_BYTES:
            raise Failure(f"{where}: the line is longer than {wire.MAX_RECORD_BYTES:,} bytes")
        try:
            value = wire.loads(line.data)
        except wire.NotJson as error:
            raise Failure(f"{where}: {error}; write one JSON object a line") from None
        if not isinstance(value, dict):
            raise Failure(f"{where}: not an object; write one JSON object a line")
        yield line.number, value


def unused_fields(policy: Policy) -> set[str]:
    """Those of a row that this policy does not read."""
    has_lookups = any(action.lookups for action in policy.actions.values())
    return {name for name, used in (("lookups", has_lookups), ("history", policy.history)) if not used}


@dataclass(frozen=True)
class Rows:
    """(line, row) pairs, read afresh on each pass. With a seed, each good row is followed by its seeded errors."""

    path: Path
    name: str
    policy: Policy
    seed: int | None = None

    def __iter__(self) -> Iterator[tuple[int, EvalRow]]:
        unused = unused_fields(self.policy)
        for line, value in read_objects(self.path, self.name):
            try:
                row = EvalRow.model_validate(value, context=unused)
            except ValidationError as error:
                raise Failure(f"{self.name}:{line}: {explain(error)}") from None
            yield line, row
            if self.seed is not None:
                yield from ((line, bad) for bad in seed_errors(row, self.seed))


def require_fixed_times(rows: Rows) -> None:
    """Prompts must be the same in each run, and the critic is shown when each earlier action happened."""
    for line, row in rows:
        if not (row.at or row.proposal.proposed_at) and any(entry.ago for entry in row.history):
            raise Failure(f"{rows.name}:{line}: a row whose history uses `ago` needs `at`, or its prompt would change")


@contextmanager
def open_rows(path: Path, policy: Policy, seed: int | None = None) -> Iterator[Rows]:
    """A pipe is copied first, so that every row can be checked before the first is paid for."""
    if str(path) != STDIN and path.is_file():
        yield Rows(path, str(path), policy, seed)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "rows")
        with nullcontext(sys.stdin.buffer) if str(path) == STDIN else path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield Rows(copy, source_name(path), policy, seed)
