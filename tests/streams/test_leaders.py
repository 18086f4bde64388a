"""Which of Kafka's errors a start-up waits out. tests/faults/test_broker.py does it on a real broker."""

import pytest
from aiokafka import errors

from secondpass.streams.kafka import leaders

CUT, GONE = errors.KafkaConnectionError, errors.NodeNotReadyError


def failing(*kinds):
    left = list(kinds)

    async def work():
        if left:
            raise left.pop(0)()
        return "started"

    return work


@pytest.mark.parametrize(
    "kinds", [[CUT, GONE, CUT], [errors.KafkaTimeoutError], [TimeoutError], [errors.NotLeaderForPartitionError]]
)
async def test_a_broker_that_has_died_or_hangs_is_waited_out(kinds):
    assert await leaders.through_an_election(failing(*kinds)) == "started"


@pytest.mark.parametrize(
    "kinds", [[CUT, CUT], [errors.TopicAuthorizationFailedError], [errors.UnknownTopicOrPartitionError], [GONE] * 3]
)
async def test_what_will_not_pass_is_raised(kinds, monkeypatch):
    monkeypatch.setattr(leaders, "_ELECTION", 0.1)
    with pytest.raises(kinds[0]):
        await leaders.through_an_election(failing(*kinds))
