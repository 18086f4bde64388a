"""What every critic promises."""

import time
from typing import Any, Protocol

from secondpass.schemas.review import Brief, Opinion, Review

# A timer fires a little late, and the opinion is due by the deadline.
_TIMER_SLACK = 0.005


class Critic(Protocol):
    async def review(self, brief: Brief, review: Review) -> Opinion:
        """Returns by `review.deadline`, with status `timeout` at the latest. Raises nothing but cancellation.

        May be called many times at once. `answered` does not promise that the answer can be read.
        """


def seconds_left(review: Review) -> float:
    return review.deadline / 1000 - time.time() - _TIMER_SLACK


def opinion_on(review: Review, **fields: Any) -> Opinion:
    """An opinion that echoes the review."""
    return Opinion(
        token=review.token, seen=review.seen, subject=review.subject, id=review.id, vote=review.vote, **fields
    )


def printable(text: str) -> str:
    """Without lone surrogates, which could not be written to a topic."""
    return text if text.isascii() else text.encode(errors="replace").decode()
