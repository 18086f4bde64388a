"""Times the messages about shared limits between the tried policy's partitions.

Those partitions grant the places themselves. The trail says only when a message arrives: one that the live gate also
sent arrives when the live one did, so that races go as they went. Any other arrives at once.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from secondpass.agents.engine.events import Step
from secondpass.ops.audit.records import Identity, identity
from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.questions import PlaceAnswer, PlaceRequest

_Label = tuple[str, str | None]
"""The same for a live message and a tried one: `request` or `answer`, and its question's name or else its order."""


class Delivery(NamedTuple):
    partition: int
    message: PlaceRequest | PlaceAnswer


@dataclass
class _LiveMessages:
    """One action's, and the tried ones that wait for them."""

    questions: dict[str, str | None] = field(default_factory=dict)
    under_way: Counter[_Label] = field(default_factory=Counter)
    """Where clocks differ, an arrival can be recorded before its sending, and this falls below zero."""
    early: set[str] = field(default_factory=set)
    held: list[tuple[_Label, Delivery]] = field(default_factory=list)

    def release(self, like: Delivery, among: int | None = None) -> list[Delivery]:
        """Messages to one partition about one window keep their order, or a release could overtake its reserve."""
        route = like.partition, like.message.window
        due = [i for i, (_, each) in enumerate(self.held[:among]) if (each.partition, each.message.window) == route]
        return [self.held.pop(index)[1] for index in reversed(due)][::-1]


class PlaceTiming:
    def __init__(self) -> None:
        self._live: dict[Identity, _LiveMessages] = {}
        self._questions: dict[str, tuple[str | None, int]] = {}
        """By token, the name of each tried question and the partition that asked it."""

    def follow(self, record: AuditRecord, message: object) -> list[Delivery]:
        """The tried messages that arrive with this record."""
        asked, key = [each for each in record.asked or () if each.kind == "place"], identity(record)
        if not (asked or record.sent or isinstance(message, PlaceRequest | PlaceAnswer)):
            return []
        live, due = self._live.setdefault(key, _LiveMessages()), []
        if isinstance(message, PlaceRequest | PlaceAnswer) and (label := _arrival(live, message)):
            live.under_way[label] -= 1
            if (index := next((i for i, (held, _) in enumerate(live.held) if held == label), None)) is not None:
                due = live.release(live.held[index][1], among=index + 1)
        for each in asked:
            live.questions[each.token] = each.name
            live.under_way.update([("answer", each.name), *[("request", each.name)] * (each.token not in live.early)])
        live.under_way.update(("request", order) for order in record.sent or ())
        if not (any(live.under_way.values()) or live.held or live.early - live.questions.keys()):
            del self._live[key]
        return due

    def send(self, partition: int, step: Step) -> list[Delivery]:
        """What the step sends that arrives at once."""
        self._questions |= {each.token: (each.name, partition) for each in step.asked if each.kind == "place"}
        sent: list[tuple[_Label, Delivery]] = []
        for request in step.places:
            name = self._questions[request.token][0] if request.token else f"{request.order} {request.window}"
            sent.append((("request", name), Delivery(request.partition, request)))
        if step.grant:
            name, asker = self._questions.pop(step.grant.token)
            sent.append((("answer", name), Delivery(asker, step.grant)))
        live, due = self._live.get((step.subject, step.id)) or _LiveMessages(), []
        for label, delivery in sent:
            if live.under_way[label] > sum(held == label for held, _ in live.held):
                live.held.append((label, delivery))
            else:
                due += [*live.release(delivery), delivery]
        return due


def _arrival(live: _LiveMessages, message: PlaceRequest | PlaceAnswer) -> _Label | None:
    if isinstance(message, PlaceAnswer):
        return ("answer", live.questions[message.token]) if message.token in live.questions else None
    if not message.token:
        return "request", f"{message.order} {message.window}"
    if message.token in live.questions:
        return "request", live.questions[message.token]
    live.early.add(message.token)
    return None
