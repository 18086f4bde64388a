"""Test doubles for your own test suite: a gate with no Kafka, and a model server on loopback."""

from secondpass.testing.fake_gate import FakeGate
from secondpass.testing.mock_model import APPROVE, MockModel, ModelRequest, Reply, evidence_of

__all__ = ["APPROVE", "FakeGate", "MockModel", "ModelRequest", "Reply", "evidence_of"]
