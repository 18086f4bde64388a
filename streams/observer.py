"""How metrics and traces learn what the service does."""

from collections.abc import Callable, Sequence

from secondpass.agents.engine.events import Step
from secondpass.schemas.policy import Policy
from secondpass.schemas.review import Opinion, Review

WhenDurable = Callable[[], None]


class Observer:
    """Called on the event loop, so it must neither block nor raise. This one does nothing."""

    keeps_steps = True
    """Whether `committed` needs the steps. Keeping them until then slows the gate, so prefer `decided`."""

    def decided(self, partition: int, steps: Sequence[Step]) -> list[WhenDurable]:
        """These steps may yet be lost, so act only in what is returned. Keep little of them: it slows the gate."""
        return []

    def committed(self, partition: int, steps: Sequence[Step], seconds: float) -> None:
        """A transaction of so many seconds has made these steps durable."""

    def took_over(self, partition: int, seconds: float) -> None:
        """The partition is restored and answering."""

    def dropped(self, partition: int, error: BaseException) -> None:
        """The partition's state in memory was thrown away, and it will be taken over again."""

    def policy_changed(self, policy: Policy) -> None:
        """Some partition now runs this policy, which the worker did not run before."""

    def reviewed(self, review: Review, opinion: Opinion) -> None:
        """The critic has an opinion, which the gate has yet to see."""


class Observers(Observer):
    """Tells each of several."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers, self.keeps_steps = observers, any(observer.keeps_steps for observer in observers)

    def decided(self, partition: int, steps: Sequence[Step]) -> list[WhenDurable]:
        return [act for observer in self._observers for act in observer.decided(partition, steps)]

    def committed(self, partition: int, steps: Sequence[Step], seconds: float) -> None:
        for observer in self._observers:
            observer.committed(partition, steps, seconds)

    def took_over(self, partition: int, seconds: float) -> None:
        for observer in self._observers:
            observer.took_over(partition, seconds)

    def dropped(self, partition: int, error: BaseException) -> None:
        for observer in self._observers:
            observer.dropped(partition, error)

    def policy_changed(self, policy: Policy) -> None:
        for observer in self._observers:
            observer.policy_changed(policy)

    def reviewed(self, review: Review, opinion: Opinion) -> None:
        for observer in self._observers:
            observer.reviewed(review, opinion)
