"""Sending a whole group of cases back for review, as after a model outage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from secondpass.schemas.resolution import Resolution, request_id
from secondpass.schemas.verdict import REVIEWABLE_AGAIN
from secondpass.streams.case_index import Selection
from secondpass.streams.cases import Cases, OpenCase


def is_unjudged(one: OpenCase) -> bool:
    """What the gate will accept. It checks again."""
    return one.verdict.reason in REVIEWABLE_AGAIN and one.case.original_arguments is None and not one.case.approvals


def back_for_review(cases: Cases, selection: Selection, **who: Any) -> Iterator[Resolution]:
    """A resolution for each selected case that nobody has judged, most urgent first."""
    reasons = [reason for reason in REVIEWABLE_AGAIN if selection.reasons is None or reason in selection.reasons]
    for one in filter(is_unjudged, cases.select(replace(selection, reasons=reasons))):
        yield Resolution(request_id=request_id(), decision="review", subject=one.case.subject, id=one.case.id, **who)
