"""`secondpass audit`: show, export, archive, verify, replay and compare."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal, get_args

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, audit_key, option
from secondpass.ops.commands.trail_options import (
    Archive,
    Checkpoint,
    DeleteBefore,
    Examples,
    FromFile,
    IndexDir,
    PublicKey,
    Since,
    Until,
    place_of,
)
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import compact, print_json, remark, say

if TYPE_CHECKING:
    from secondpass.ops.audit.manifest import TrailEnd
    from secondpass.ops.audit.source import Archived

audit = typer.Typer(no_args_is_help=True, help="Read, export, archive, verify and replay the audit trail.")


@audit.command()
@with_options(cluster=cluster_options)
def show(
    id: Annotated[str, option("id", "The proposal's id.")],
    cluster: Cluster,
    subject: Annotated[
        str | None, option("subject", "Its subject. Without it, every subject's that has the id.")
    ] = None,
    file: FromFile = None,
    archive: Archive = None,
    full: Annotated[bool, option("full", "Do not shorten long values.")] = False,
    as_json: AsJson = False,
    index_dir: IndexDir = None,
) -> None:
    """Tell all that happened to one action, and why.

    Exits 1 if the trail has no such action.

    Example: secondpass audit show --subject customer-77 --id r-1041
    """
    from secondpass.ops.audit.story import find_story, tell

    story = asyncio.run(find_story(place_of(cluster, file, archive), id, subject, index_dir))
    for caveat in story.caveats:
        remark(caveat)
    if not story.records:
        remark(f"The trail has no action {id!r}" + (f" of subject {subject!r}." if subject else "."))
        raise typer.Exit(1)
    if as_json:
        for record in story.records:
            print_json(record)
    else:
        for line in tell(story, full=full):
            say(line)


@audit.command()
@with_options(cluster=cluster_options)
def export(
    cluster: Cluster,
    output: Annotated[Path | None, option("output", "The file to write, in place of stdout.", "-o")] = None,
    format: Annotated[Literal["jsonl", "csv"] | None, option("format", "By default jsonl, or csv for a .csv.")] = None,
    since: Since = None,
    until: Until = None,
    subject: Annotated[list[str] | None, option("subject", "Only this subject. May be repeated.")] = None,
    outcome: Annotated[list[str] | None, option("outcome", "Only verdicts with this outcome. May be repeated.")] = None,
    queue: Annotated[list[str] | None, option("queue", "Only what happened in this queue. May be repeated.")] = None,
    mask: Annotated[list[str] | None, option("mask", "A field to mask, such as facts.email. May be repeated.")] = None,
    file: FromFile = None,
    archive: Archive = None,
) -> None:
    """Write the audit trail as JSON Lines or CSV.

    Whole and unmasked, JSON Lines can be verified and replayed.

    Example: secondpass audit export -o finance.csv --queue finance --since 7d --mask facts.user.email
    """
    from secondpass.ops.audit.export import Export, Selection
    from secondpass.ops.audit.source import Source, on_trail
    from secondpass.schemas.policy import did_you_mean
    from secondpass.schemas.verdict import Outcome

    for name in set(outcome or ()) - set(get_args(Outcome)):
        raise Failure(f"{name!r} is not an outcome{did_you_mean(name, get_args(Outcome))}")
    selection = Selection(since, until, subject or (), outcome or (), queue or ())
    as_csv = format == "csv" or (format is None and output is not None and output.suffix.lower() == ".csv")

    async def write(trail: Source) -> Export:
        job = Export(trail, selection, mask or ())
        with _whole_or_not_at_all(output) as out:
            await (job.write_csv(out) if as_csv else job.write_lines(out))
        for caveat in trail.caveats() if trail.cut else ():
            remark(caveat)
        return job

    job = on_trail(place_of(cluster, file, archive), write, with_ends=not (as_csv or mask or selection.describe()))
    remark(f"Records exported: {job.written:,}.")
    if job.left_out:
        remark(f"warning: entries left out because they are not audit records: {job.left_out:,}.")
    for path in sorted(job.mask.unmatched if job.mask else ()):
        remark(f"warning: no proposal has a value at {path}, so that mask hid nothing. Check its spelling.")


@contextmanager
def _whole_or_not_at_all(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.is_symlink() or (path.exists() and not path.is_file()):  # Such as /dev/stdout, not ours to replace.
        with path.open("wb") as out:
            yield out
    else:
        partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
        try:
            with partial.open("xb") as out:
                yield out
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@audit.command()
@with_options(cluster=cluster_options)
def archive(
    folder: Annotated[Path, typer.Argument(help="The archive. Each run adds a numbered folder to it.")],
    cluster: Cluster,
    delete_before: DeleteBefore = None,
) -> None:
    """Copy the trail to files under a signed checkpoint, and delete its old part from Kafka.

    It goes on from the last checkpoint, refuses a trail that does not verify, and is safe to interrupt.

    Example: secondpass audit archive /srv/audit --delete-before 90d
    """
    from secondpass.ops.audit import archive as archiving

    run, records = asyncio.run(archiving.archive(cluster, folder, key := audit_key()))
    say(f"Records archived: {records:,}. The checkpoint is {run.folder / 'checkpoint'}. Its heads:")
    for end in run.checkpoint.heads:
        say(f"  {end.partition}:{end.seq}:{end.hash}")
    if key:
        say(f"Its public key: {run.checkpoint.public_key}")
    else:
        remark("warning: SECONDPASS_AUDIT_KEY is not set, so anyone who can write these files can forge them.")
    if delete_before:
        asyncio.run(archiving.delete_archived(cluster, folder, key, delete_before))
        say(f"Archived records from before {delete_before.isoformat(timespec='seconds')} are deleted from Kafka.")


def _signed(place: "Cluster | Path | Archived", public_key: str | None) -> "Cluster | Path | Archived":
    """An archive's checkpoints must then have that key's signature, or else the audit key's."""
    from secondpass.ops.audit.checkpoint import public_key_of
    from secondpass.ops.audit.source import Archived

    if isinstance(place, Archived):
        return place._replace(public_key=public_key.strip().lower() if public_key else public_key_of(audit_key()))
    if public_key:
        raise Failure("--public-key checks only an archive. An export, or the topic, needs SECONDPASS_AUDIT_KEY.")
    return place


def _anchor(text: str) -> "TrailEnd":
    from secondpass.ops.audit.manifest import TrailEnd

    if not (match := re.fullmatch(r"(\d{1,5}):([1-9]\d{0,17}):([0-9a-f]{64})", text.strip())):
        raise Failure(f"the anchor {text!r} is not PARTITION:SEQ:HASH, as an earlier verify printed it.")
    return TrailEnd(partition=int(match[1]), seq=int(match[2]), hash=match[3])


@audit.command()
@with_options(cluster=cluster_options)
def verify(
    cluster: Cluster,
    file: FromFile = None,
    archive: Archive = None,
    checkpoint: Checkpoint = None,
    public_key: PublicKey = None,
    anchor: Annotated[
        list[str] | None,
        option("anchor", "A chain's end that an earlier run printed. May be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check that nobody has changed the audit trail.

    Exits 0 only if its hash chains are whole. The signing key is read from SECONDPASS_AUDIT_KEY.

    Example: secondpass audit verify --from trail.jsonl
    """
    from secondpass.ops.audit.verify_place import verify_place

    place = _signed(place_of(cluster, file, archive, checkpoint), public_key)
    result = asyncio.run(verify_place(place, audit_key(), [_anchor(text) for text in anchor or ()]))
    if as_json:
        print_json(result)
    elif result.whole:
        signed = "signed" if result.signed else "not signed"
        say(f"The trail is whole: {result.records:,} records, {signed}. Its heads:")
        for end in result.heads:
            say(f"  {end.partition}:{end.seq}:{end.hash}")
        for caveat in result.caveats:
            remark(caveat)
    else:
        say(f"The trail does NOT verify ({result.records:,} records read):")
        for fault in result.faults:
            say(f"  {fault}")
        if result.faults_left_out:
            say(f"  and {result.faults_left_out:,} more")
    raise typer.Exit(0 if result.whole else 1)


@audit.command()
@with_options(cluster=cluster_options)
def replay(
    cluster: Cluster,
    file: FromFile = None,
    archive: Archive = None,
    checkpoint: Checkpoint = None,
    public_key: PublicKey = None,
    # No variable: SECONDPASS_POLICY is set wherever a gate runs, and would quietly change what is being checked.
    policy: Annotated[Path | None, typer.Option(help="Use this policy in place of the recorded ones.")] = None,
    examples: Examples = 20,
    as_json: AsJson = False,
) -> None:
    """Decide everything again from the recorded inputs.

    It asks no model and no service. Exits 0 only if the decisions come out the same.

    Example: secondpass audit replay --from trail.jsonl
    """
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.audit.replay_under import replay_under
    from secondpass.ops.audit.source import on_trail

    rulebook = Rulebook.load(policy) if policy else None
    place = _signed(place_of(cluster, file, archive, checkpoint), public_key)
    result = on_trail(place, lambda trail: replay_under(trail, rulebook), with_ends=True)
    if as_json:
        print_json({"same": result.same, **vars(result)})
    else:
        ending = "the same" if result.same else f"NOT shown to be the same. Differences: {result.different:,}"
        say(f"Replayed {result.records:,} records: {ending}.")
        if result.erased:
            say(f"  {result.erased:,} of them are of erased subjects, and could not be checked.")
        for fault in result.faults:
            say(f"  {fault}")
        for one in result.differences[:examples]:
            say(f"  partition {one.partition}, record {one.seq}, {one.subject} {one.id}: {one.what}")
            say(f"    recorded  {compact(one.recorded)}")
            say(f"    replayed  {compact(one.replayed)}")
    raise typer.Exit(0 if result.same else 1)


@audit.command()
@with_options(cluster=cluster_options)
def compare(cluster: Cluster, examples: Examples = 5, as_json: AsJson = False) -> None:
    """List where the verdicts of `run --shadow` differ from the live ones.

    --prefix is the live gate's.

    Example: secondpass audit compare --prefix secondpass
    """
    from secondpass.ops.audit import compare as shadows
    from secondpass.ops.audit.backtest.changes import list_changes
    from secondpass.ops.audit.source import open_trail

    async def run() -> shadows.Comparison:
        beside = replace(cluster, topics=replace(cluster.topics, shadow=True))
        async with open_trail(beside) as shadow, open_trail(cluster) as live:
            return await shadows.compare(live, shadow)

    result = asyncio.run(run())
    if as_json:
        print_json(result)
        return
    say(f"The shadow differs on {len(result.changes):,} of {result.compared:,} actions (live -> shadow).")
    if result.only_shadow:
        say(f"The live gate has no verdict for {result.only_shadow:,} more.")
    for line in list_changes(result.changes, examples):
        say(line)
