"""Compatibility only: the old path of `secondpass.agents.engine.events`."""

from secondpass.agents.engine.events import Event, Step, read_record

__all__ = ["Event", "Step", "read_record"]
