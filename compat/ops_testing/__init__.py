"""Compatibility only: the old path of `secondpass.testing`."""

from secondpass.testing import FakeGate

__all__ = ["FakeGate"]
