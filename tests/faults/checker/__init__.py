"""Holds what is committed in Kafka against the guarantee. It imports nothing of the product, and trusts no summary.

It knows the shapes of the policies in this folder: rules on the amount, limits, and a look-up of the order, which must
not be blocked. It reads the audit trail once in order, then the subjects a part at a time, and last the rows that the
parts gave, which SQLite sorts on disk. So its memory does not grow with the run.
"""

import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter

from tests.faults.checker import approvals, limits, runs, verdicts
from tests.faults.checker.history import History, millis, name
from tests.faults.checker.mix import mix
from tests.faults.checker.trail import follow

__all__ = ["History", "examine", "millis", "name", "violations"]


@dataclass
class Findings:
    violations: list
    """One line for each breach, starting with its kind."""
    mix: Counter
    """How many proposals went each way."""


def violations(history, *policies):
    return examine(history, policies).violations


def examine(history, policies):
    trail = follow(history, policies)
    findings = Findings(trail.violations, Counter())
    with closing(sqlite3.connect("")) as tables:
        for table in _ACROSS_SUBJECTS:
            tables.execute(f"CREATE TABLE {table} (a, b, c, d)")
        for part, rows in history.in_parts(partial(_examine_part, trail)):
            findings.violations += part.violations
            findings.mix.update(part.mix)
            for table in _ACROSS_SUBJECTS:
                tables.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows[table])
        for table, check in _ACROSS_SUBJECTS.items():
            findings.violations += check(tables.execute(f"SELECT * FROM {table} ORDER BY a, b, c"))
    return findings


def _examine_part(trail, history):
    found = [*verdicts.violations(history, trail), *approvals.violations(history, trail), *runs.violations(history)]
    rows = {
        "spends": list(limits.spends(history, trail)),
        "claims": list(limits.claims(history, trail)),
        "places": list(limits.places(history, trail)),
        "keys": [(each["idempotency_key"], *name(each), None) for each in history.executions],
    }
    return Findings(found, mix(history, trail)), rows


def _shared_keys(rows):
    """A bank would take a second action with the same key for the first, and not pay it."""
    for key, users in groupby(rows, itemgetter(0)):
        if len(set(users)) > 1:
            yield f"idempotency key shared: {key}"


_ACROSS_SUBJECTS = {
    "spends": limits.exceeded,
    "claims": limits.refused_with_room,
    "places": limits.misplaced,
    "keys": _shared_keys,
}
