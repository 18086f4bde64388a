"""Compatibility only: the old path of `secondpass.testing.mock_model`."""

from secondpass.testing.mock_model import APPROVE, ModelRequest, Reply, evidence_of
from secondpass.testing.mock_model import MockModel as CannedModel

__all__ = ["APPROVE", "CannedModel", "ModelRequest", "Reply", "evidence_of"]
