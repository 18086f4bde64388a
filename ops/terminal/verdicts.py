"""Verdicts on stdout: JSON Lines for programs, a few readable lines for people."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from rich.text import Text

from secondpass.ops.terminal.output import print_json, printable
from secondpass.schemas import wire
from secondpass.schemas.verdict import Verdict

_COLOURS = {"execute": "green", "escalate": "yellow", "reject": "red", "expired": "red"}


def badge(outcome: str) -> Text:
    return Text(f"{outcome:8}", f"bold {_COLOURS.get(outcome, 'cyan')}")


def reasons(verdict: Mapping[str, Any]) -> list[Text]:
    """Why, one line for each finding, question or failure."""
    with_fix = verdict["outcome"] == "revise"
    found = [
        (each.id, f"{each.claim} Fix: {each.fix}" if with_fix and each.fix else each.claim)
        for each in verdict["findings"]
    ]
    if question := verdict.get("question"):
        found.append(("question", question))
    if not found and verdict.get("detail") and (verdict["outcome"] != "execute" or verdict["flagged"]):
        found.append((verdict["reason"], verdict["detail"]))
    return [Text.assemble((f"{printable(name)}: ", "dim"), printable(words)) for name, words in found]


def looked_up(verdict: Mapping[str, Any]) -> list[Text]:
    """One line, if the gate got facts for itself."""
    facts = [each.name + ("" if each.status == "found" else f" ({each.status})") for each in verdict.get("lookups", ())]
    return [Text(printable(f"looked up: {', '.join(facts)}"), "dim")] if facts else []


def describe(verdict: Mapping[str, Any]) -> Text:
    """What `Verdict.on_wire` gives, for a person."""
    text = Text.assemble(badge(verdict["outcome"]), " ", (printable(verdict["id"]), "bold"))
    about = [verdict["action"], verdict["subject"] != verdict["id"] and verdict["subject"]]
    notes = [verdict["reason"], *(mark for mark in ("flagged", "repeat") if verdict.get(mark))]
    notes.append(verdict["queue"] and f"queue {verdict['queue']}")
    for words, style in ((" for ".join(filter(None, about)), ""), (", ".join(filter(None, notes)), "dim")):
        if words:
            text.append(f"  {printable(words)}", style)
    return Text("\n         ").join([text, *reasons(verdict), *looked_up(verdict)])


class Printer:
    """With `as_json` None, a terminal gets text and anything else JSON. Each line is flushed."""

    def __init__(self, as_json: bool | None) -> None:
        self.outcomes: Counter[str] = Counter()
        self.as_json = not sys.stdout.isatty() if as_json is None else as_json
        if not self.as_json:
            from rich.console import Console

            self._console = Console(soft_wrap=True)

    def verdict(self, verdict: Mapping[str, Any]) -> None:
        self.outcomes[verdict["outcome"]] += 1
        if self.as_json:
            self.json(verdict)
        else:
            self.text(describe(verdict))

    def record(self, position: str, raw: bytes | None, subject: str | None = None) -> None:
        """Any record of any topic, unless it is about another subject than the one given."""
        try:
            value = wire.loads(raw or b"")
        except wire.NotJson:
            value = None
        if not isinstance(value, dict):
            value = {"position": position, "unreadable": None if raw is None else raw.decode(errors="replace")}
        if subject not in (None, value.get("subject")):
            return
        if self.as_json:
            self.json(value)
            return
        try:
            verdict = Verdict.model_validate(value)
        except ValueError:
            self.text(Text.assemble((position, "dim"), " ", printable(wire.dumps(value).decode())))
        else:
            self.text(Text.assemble((f"{verdict.decided_at:%H:%M:%S} ", "dim"), describe(verdict.on_wire())))

    def json(self, value: object) -> None:
        print_json(value, flush=True)

    def text(self, text: Text) -> None:
        # Written by us, because rich would turn a closed pipe into exit code 1.
        with self._console.capture() as captured:
            self._console.print(text)
        print(captured.get(), end="", flush=True)

    def summary(self) -> str:
        total = self.outcomes.total()
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.outcomes.most_common())
        return f"{total:,} verdict{'s' * (total != 1)}: {counts}" if total else "There were no proposals."
