"""All that a console reads from Kafka and writes to it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from secondpass.ops.audit.follower import IndexFollower, following
from secondpass.ops.console.options import Options
from secondpass.streams.background import in_background
from secondpass.streams.client.reviewer import ReviewerClient
from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.reading import Progress
from secondpass.streams.views.cases import Cases
from secondpass.streams.views.following import watch
from secondpass.streams.views.pending import Pending
from secondpass.streams.views.sign_outs import SignOuts


@dataclass(frozen=True)
class Backend:
    cases: Cases
    client: ReviewerClient
    pending: Pending
    sign_outs: SignOuts
    trail: IndexFollower
    queue_topics: Sequence[str] = ()

    @property
    def queues(self) -> set[str]:
        """Empty ones too. A gate that does not store its policy shows them only by their topics."""
        named = self.cases.policy.queues if self.cases.policy else self.queue_topics
        return {*named, *(group.queue for group in self.cases.index.tallies(0))}


@asynccontextmanager
async def connect(cluster: Cluster, options: Options, progress: Progress | None) -> AsyncIterator[Backend]:
    """Returns once it has every open case and every sign-out. The audit index goes on filling."""
    async with (
        watch(cluster, progress=progress) as cases,
        ReviewerClient(cluster, options.timeout) as client,
        following(cluster, options.index_dir) as trail,
    ):
        pending, sign_outs = Pending(cluster, cases), SignOuts(cluster, options.timeout)
        await sign_outs.load()
        async with in_background(pending.follow(), sign_outs.follow()):
            yield Backend(cases, client, pending, sign_outs, trail, await _queue_topics(cluster))


async def _queue_topics(cluster: Cluster) -> list[str]:
    start = cluster.topics["escalate."]
    async with running(cluster.admin()) as admin:
        return [name.removeprefix(start) for name in await admin.list_topics() if name.startswith(start)]
