"""What the gate needs of a service that speaks Kafka's protocol, and why one falls short."""

from secondpass.agents.engine.core import Incompatible
from secondpass.streams.kafka.cluster import Cluster
from secondpass.streams.kafka.patches import PatchedAdmin

_NEEDED = {
    22: ("InitProducerId", "fence a partition's last writer"),
    24: ("AddPartitionsToTxn", "begin a transaction"),
    26: ("EndTxn", "commit a transaction"),
    32: ("DescribeConfigs", "check that its state is compacted and how large a record may be"),
}
_EVENT_HUBS = (".servicebus.windows.net", ".servicebus.chinacloudapi.cn", ".servicebus.usgovcloudapi.net")


def refuse_event_hubs(cluster: Cluster) -> None:
    """By name, since its protocol does not show these limits until a large transaction meets one."""
    if any(broker.strip().lower().partition(":")[0].endswith(_EVENT_HUBS) for broker in cluster.brokers.split(",")):
        raise Incompatible(
            "The gate cannot keep its guarantee on Azure Event Hubs. The Standard tier has no transactions, and allows "
            "10 topics. Premium and Dedicated have transactions as a preview, close the connection on a request of "
            "over 1 MB, which one batch of verdicts can be, and keep records for at most 90 days, so they would delete "
            "the audit trail and parked actions. Use Apache Kafka, Confluent Cloud, Amazon MSK or Redpanda."
        )


async def require_apis(admin: PatchedAdmin) -> None:
    offered = await admin.api_keys()
    if lacking := [f"{name}, to {purpose}" for key, (name, purpose) in _NEEDED.items() if key not in offered]:
        raise Incompatible(f"The broker does not offer what the gate needs: {'; '.join(lacking)}.")
