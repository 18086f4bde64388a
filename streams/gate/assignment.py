"""Shares partitions out between gate workers: evenly, then with the fewest moves, then to the disks that have them.

aiokafka's own sticky assignor knows nothing of disks, and keeps its memory in the class, where workers would share it.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from aiokafka.cluster import ClusterMetadata
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from pydantic import BaseModel


class Holdings(BaseModel):
    """What a worker tells the group's leader as it joins."""

    running: Sequence[int] = ()
    generation: int = 0
    """Of the assignment that gave it those. A worker that was frozen may not know that others have them."""
    stored: Sequence[int] = ()
    """On its disk, the most recently written first."""


def assign(count: int, members: Mapping[str, Holdings]) -> dict[int, str]:
    """Each partition's worker."""
    by_age = sorted(members, key=lambda name: members[name].generation)
    owners = {partition: name for name in by_age for partition in members[name].running if partition < count}
    running = {name: [each for each in members[name].running if owners.get(each) == name] for name in members}
    stored = {name: [each for each in members[name].stored if each < count] for name in members}
    least, spare = divmod(count, len(members))
    wanted = {partition for name in members if len(running[name]) < least for partition in stored[name][:least]}

    def claim_to_a_spare(name: str) -> tuple[bool, int]:
        """First whether it would save a move, and then what the worker has that no other is waiting for."""
        return len(running[name]) > least, len(set(running[name]) - wanted) + len(stored[name] - owners.keys())

    ranked = sorted(sorted(members), key=claim_to_a_spare, reverse=True)
    quota = {name: least + (place < spare) for place, name in enumerate(ranked)}
    short = [name for name in ranked if len(running[name]) < quota[name]]
    given = {partition: name for name in ranked for partition in running[name][: quota[name]]}
    fixed = {partition for name in short for partition in running[name]}
    # A worker with too many chooses among those that it runs, and one with too few among those on its disk.
    choices = running | {name: [each for each in stored[name] if each not in fixed] for name in short}

    def take_one(name: str, asked: set[str]) -> bool:
        """One that is free, or whose holder can take another in its place: an augmenting path."""
        asked.add(name)
        for partition in choices[name]:
            holder = given.get(partition)
            if holder is None or (holder not in asked and take_one(holder, asked)):
                given[partition] = name
                return True
        return False

    for name in short:
        for _ in range(quota[name] - len(running[name])):
            take_one(name, set())
    vacancies = (Counter(quota) - Counter(given.values())).elements()
    return given | dict(zip(sorted(range(count) - given.keys()), vacancies, strict=True))


class Assignor:
    """One worker's side of the group's protocol, as aiokafka calls it."""

    name = "secondpass-2"
    """A group's members must agree on it, so Kafka keeps us and the first release's workers out of each other's.

    Those would drop what a shared limit sends between partitions, and cannot read our state.
    """

    def __init__(self, topic: str, stored: Callable[[], Sequence[int]]) -> None:
        self._topic, self._stored, self._holdings = topic, stored, Holdings()

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        self._holdings.stored = self._stored()
        return ConsumerProtocolMemberMetadata(0, list(topics), self._holdings.model_dump_json().encode())

    def assign(
        self, cluster: ClusterMetadata, members: Mapping[str, ConsumerProtocolMemberMetadata]
    ) -> dict[str, ConsumerProtocolMemberAssignment]:
        holdings = {name: Holdings.model_validate_json(each.user_data or b"{}") for name, each in members.items()}
        given = assign(len(cluster.partitions_for_topic(self._topic) or ()), holdings)
        generation = b"%d" % (max(each.generation for each in holdings.values()) + 1)
        shares = {name: sorted(partition for partition in given if given[partition] == name) for name in members}
        return {name: ConsumerProtocolMemberAssignment(0, [(self._topic, shares[name])], generation) for name in shares}

    def on_assignment(self, assignment: ConsumerProtocolMemberAssignment) -> None:
        running = [each.partition for each in assignment.partitions()]
        self._holdings = Holdings(running=running, generation=int(assignment.user_data or 0))
