"""For executors: carry out what the gate approved, in order for each subject, and say what came of it."""

from secondpass.streams.client.errors import NothingHappened
from secondpass.streams.executor.approved import Approved
from secondpass.streams.executor.parked_actions import parked, release
from secondpass.streams.executor.service import Executor

__all__ = ["Approved", "Executor", "NothingHappened", "parked", "release"]
