"""One partition's side of `policy push`: it answers checks, and hands over the policy that is to be applied."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from aiokafka.errors import TopicAuthorizationFailedError
from pydantic import ValidationError

from secondpass.agents.engine.core import Incompatible
from secondpass.schemas import wire
from secondpass.schemas.audit import Gap, Pushed
from secondpass.schemas.base import clip, explain, to_time, wall_clock
from secondpass.schemas.policy_change import PolicyChange
from secondpass.schemas.resolution import Receipt
from secondpass.streams.gate.outbox import Outbox
from secondpass.streams.gate.policies import Change, Policies
from secondpass.streams.kafka.fetcher import open_fetchers

log = logging.getLogger(__name__)

_WITHOUT_RIGHTS = 60


async def next_push(policies: Policies, partition: int, outbox: Outbox, commit_soon: Callable[[], None]) -> Change:
    """The offset of the one that it returns is for the caller to commit, together with the switch."""
    cluster = policies.options.cluster
    while True:
        try:
            async with open_fetchers(cluster, ["policies"], partition, outbox.offsets, outbox.log_ids) as fetchers:
                fetcher = fetchers["policies"]
                while True:
                    polled = await fetcher.poll()
                    for record in [] if isinstance(polled, Gap) else polled:
                        if change := await _handle(policies, partition, outbox, record.value, record.offset + 1):
                            return change
                        outbox.offsets[fetcher.topic] = record.offset + 1
                        commit_soon()
        except TopicAuthorizationFailedError:  # As with an older deployment's ACLs. Deciding must go on.
            log.warning(
                "may not read %s, so `policy push` cannot work; see `secondpass acls`", cluster.topics["policies"]
            )
            await asyncio.sleep(_WITHOUT_RIGHTS)


def pushed_by(request: PolicyChange) -> Pushed:
    return Pushed(request_id=request.request_id, by=request.by, note=request.note)


def receipt(request: PolicyChange, partition: int, status: str, detail: str) -> Receipt:
    fields: dict[str, Any] = {"status": status, "refusal": "invalid" if status == "refused" else None, "detail": detail}
    return Receipt(request_id=request.request_id, partition=partition, at=to_time(wall_clock()), **fields)


async def _handle(policies: Policies, partition: int, outbox: Outbox, raw: bytes | None, after: int) -> Change | None:
    try:
        request = PolicyChange.model_validate(wire.loads(raw or b""))
    except ValueError as error:
        log.error("skipped a pushed policy: %s", explain(error) if isinstance(error, ValidationError) else error)
        return None
    rulebook, applies = None, request.step == "apply"
    try:
        rulebook = policies.compile(request.policy)
        if not applies:
            policies.options.require(rulebook)
        # Again at `apply`: much may have happened since, and a switch that fails would stop the partition for good.
        await policies.check(rulebook, [partition], request.accept_empty_windows, pushed_by(request))
    except Exception as error:
        if applies and rulebook and not isinstance(error, Incompatible):
            raise  # Kafka's trouble, which passes. The partition's next owner reads the push again.
        log.warning("partition %d refused the pushed policy %s: %s", partition, request.policy.digest, error)
        outbox.notify(receipt(request, partition, "refused", clip(str(error) or repr(error), 2000)))
        return None
    if not applies:
        outbox.notify(receipt(request, partition, "previewed", "It can be put in force."))
    return Change(rulebook, request=request, next_offset=after) if applies else None
