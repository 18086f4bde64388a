"""The gate's clock: wall time that neither runs backwards nor stands still."""

import time

from secondpass.schemas.base import Millis

_SLEW = 0.9
"""While ahead of the wall it runs this much slower, until the wall has caught up."""


class Clock:
    def __init__(self, not_before: Millis = 0) -> None:
        self._at, self._seen = float(not_before), time.monotonic()
        self.lead: Millis = 0
        """How far it was ahead of the wall when last read. Zero unless the wall has stepped back."""

    def __call__(self) -> Millis:
        wall, seen = time.time() * 1000, time.monotonic()
        self._at = max(wall, self._at + (seen - self._seen) * 1000 * _SLEW)
        self._seen, self.lead = seen, int(self._at - wall)
        return int(self._at)
