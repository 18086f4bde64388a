"""Compatibility only: the old path of `secondpass.streams.client.reviewer`."""

from secondpass.streams.client.reviewer import ReviewerClient as Desk
from secondpass.streams.client.reviewer import Unanswered

__all__ = ["Desk", "Unanswered"]
