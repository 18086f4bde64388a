"""How the gate is doing, from its audit trail. It advises, and never applies."""

from datetime import datetime

from secondpass.ops.audit.source import open_trail
from secondpass.ops.report.page import CONTENT_SECURITY_POLICY, render_page
from secondpass.ops.report.tally import build_report
from secondpass.streams.kafka.cluster import Cluster

__all__ = ["CONTENT_SECURITY_POLICY", "build_report", "render_page", "report_page"]


async def report_page(cluster: Cluster, since: datetime | None = None) -> str:
    """A whole HTML document. It reads all of `.audit`, so keep the result for a while. Cancelling it is safe."""
    async with open_trail(cluster) as trail:
        return render_page(await build_report(trail, since))
