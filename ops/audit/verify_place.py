"""`audit verify`, wherever the trail is, with what its result does not prove."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from secondpass.ops.audit.checkpoint import BadArchive, public_key_of
from secondpass.ops.audit.manifest import TrailEnd
from secondpass.ops.audit.source import Archived, open_trail
from secondpass.ops.audit.verify import START_GONE, Fault, Verification, verify

if TYPE_CHECKING:
    from secondpass.streams.kafka.cluster import Cluster

_NO_KEY = "With no key, a chain that was rewritten or cut together with its head would not show."


async def verify_place(
    place: "Cluster | Path | Archived", key: bytes | None, anchors: Sequence[TrailEnd]
) -> Verification:
    archived = place if isinstance(place, Archived) else Archived(None, None)
    # A checkpoint signs its files' digests, so whoever has only the public key need not check each record's hash.
    public = not (key or archived.cluster) and archived.public_key not in (None, public_key_of(None))
    try:
        async with open_trail(place, with_ends=True, unseal=False) as trail:
            result = await verify(trail, key, anchors, "order" if public else "seals")
    except BadArchive as error:
        faults = [Fault("archive", detail=str(error))]
        return Verification(whole=False, records=0, signed=False, heads=[], faults=faults, faults_left_out=0)
    if result.whole and archived.folder and archived.cluster and trail.opening:
        # Kafka still has its own copy of the newer archived records, and that is the one that the console shows.
        async with open_trail(archived.cluster, with_ends=True, unseal=False) as topic:
            copy = await verify(topic, key, trail.opening.heads)
        if faults := [fault for fault in copy.faults if fault.kind not in START_GONE]:
            return copy.model_copy(update={"faults": faults})
    caveats = [*result.caveats, *trail.caveats(), *([] if key or public else [_NO_KEY])]
    if trail.start:
        caveats.append(f"The records up to checkpoint {trail.start.checkpoint.number} were not read.")
    return result.model_copy(update={"caveats": caveats, "signed": result.signed or (public and result.whole)})
