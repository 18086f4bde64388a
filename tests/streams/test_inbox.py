"""No opinion from a critic in the same process is lost with the partition loop that took it."""

from types import SimpleNamespace

import pytest

from secondpass.agents.critic.protocol import opinion_on
from secondpass.streams.gate.inbox import Inbox
from tests.support.model import a_review


def an_opinion(id, answer="{}"):
    return opinion_on(a_review(id=id), status="answered", answer=answer)


async def test_what_was_not_committed_goes_to_the_topic_when_the_loop_fails():
    published = []
    critic = SimpleNamespace(listeners={}, publish=lambda partition, opinion: published.append((partition, opinion.id)))
    with pytest.raises(ConnectionError):
        async with (inbox := Inbox(critic, None, 3, 1000)):
            assert all(critic.listeners[3](an_opinion(id)) for id in ("committed", "applied", "waiting"))
            assert not critic.listeners[3](an_opinion("too large", "x" * 1000))
            inbox.take()
            in_the_batch = inbox.applied
            inbox.take()
            inbox.committed(in_the_batch)
            raise ConnectionError
    assert (published, critic.listeners) == ([(3, "applied"), (3, "waiting")], {})
