"""`secondpass resume`, which lives beside `pause`."""

from secondpass.ops.commands.pause import resume

__all__ = ["resume"]
