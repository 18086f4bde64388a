"""Sending a whole group of cases back for review, as after a model outage."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from secondpass.agents.engine.resolutions import is_unjudged
from secondpass.schemas.resolution import Resolution, request_id
from secondpass.schemas.verdict import REVIEWABLE_AGAIN
from secondpass.streams.views.case_index import Selection
from secondpass.streams.views.cases import Cases


def back_for_review(cases: Cases, selection: Selection, **who: Any) -> Iterator[Resolution]:
    """A resolution for each selected case that nobody has judged, most urgent first."""
    reasons = [reason for reason in REVIEWABLE_AGAIN if selection.reasons is None or reason in selection.reasons]
    for _, case, verdict, _ in cases.select(replace(selection, reasons=reasons)):
        if is_unjudged(case, verdict):
            yield Resolution(request_id=request_id(), decision="review", subject=case.subject, id=case.id, **who)
