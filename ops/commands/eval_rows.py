"""`secondpass eval-rows`: what people said of past actions, as rows for `eval`."""

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.trail_options import Archive, FromFile, place_of
from secondpass.ops.terminal.output import print_json, remark


@with_options(cluster=cluster_options)
def eval_rows(cluster: Cluster, file: FromFile = None, archive: Archive = None) -> None:
    """Print incidents and reviewers' decisions from the audit trail as rows for `eval`.

    Example: secondpass eval-rows > reviewed.jsonl
    """
    from secondpass.ops.audit.eval_rows import eval_rows as find_rows
    from secondpass.ops.audit.source import Source, on_trail

    async def write(trail: Source) -> None:
        rows = await find_rows(trail)
        for row in rows:
            print_json(row)
        for line in (*trail.caveats(), f"{len(rows)} rows, {sum(row['incident'] for row in rows)} of them incidents."):
            remark(line)

    on_trail(place_of(cluster, file, archive), write)
