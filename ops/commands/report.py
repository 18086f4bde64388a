"""`secondpass report`"""

import asyncio
from pathlib import Path
from typing import Annotated

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.commands.trail_options import Archive, FromFile, IndexDir, Since, Until, place_of
from secondpass.ops.terminal.output import print_json, remark


@with_options(cluster=cluster_options)
def report(
    cluster: Cluster,
    file: FromFile = None,
    archive: Archive = None,
    since: Since = None,
    until: Until = None,
    html: Annotated[Path | None, option("html", "Write one page with plots here.", dir_okay=False)] = None,
    as_json: AsJson = False,
    index_dir: IndexDir = None,
) -> None:
    """Grade the gate from its audit trail: automation, SLAs, false escalations, cost and advice.

    Example: secondpass report --since 7d --html report.html
    """
    from secondpass.ops.audit.follower import updated
    from secondpass.ops.audit.source import open_trail
    from secondpass.ops.report import Report, build_report, render_page
    from secondpass.ops.report.text import print_report

    async def count() -> Report:
        async with (
            open_trail(place_of(cluster, file, archive)) if file or archive else updated(cluster, index_dir) as trail
        ):
            return await build_report(trail, since, until)

    figures = asyncio.run(count())
    if html:
        html.write_text(render_page(figures), "utf-8")
        remark(f"Wrote {html}")
    if as_json:
        print_json(figures)
    elif not html:
        print_report(figures)
