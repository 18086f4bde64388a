"""Compatibility only: the old path of `secondpass.streams.views.experience`."""

from secondpass.streams.views.experience import fetch_experience, merged, paragraph

__all__ = ["fetch_experience", "merged", "paragraph"]
