"""Compatibility only: the old path of `secondpass.streams.views`."""

from secondpass.streams.views.cases import Cases, OpenCase
from secondpass.streams.views.following import snapshot, watch

__all__ = ["Cases", "OpenCase", "snapshot", "watch"]
