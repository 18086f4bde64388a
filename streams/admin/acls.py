"""The least that each role needs of Kafka. The gate believes its internal topics, so only these protect it."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from aiokafka.errors import for_code
from aiokafka.protocol.admin import CreateAclsRequest

from secondpass.streams.kafka.cluster import Cluster, running
from secondpass.streams.kafka.topics import Topics

Kind = Literal["topic", "group", "transactional-id"]
Operation = Literal["Read", "Write", "Create", "Delete", "Describe", "DescribeConfigs"]

# Kafka's own codes for them.
OPERATIONS: dict[Operation, int] = {
    "Read": 3,
    "Write": 4,
    "Create": 5,
    "Delete": 6,
    "Describe": 8,
    "DescribeConfigs": 10,
}
_KINDS: dict[Kind, int] = {"topic": 2, "group": 3, "transactional-id": 5}
_LITERAL, _PREFIXED, _ALLOW = 3, 4, 3

_IAM_ACTIONS: dict[tuple[Kind, Operation], str] = {
    ("topic", "Read"): "DescribeTopic ReadData",
    ("topic", "Write"): "DescribeTopic WriteData",
    ("topic", "Create"): "CreateTopic",
    ("topic", "Delete"): "DeleteTopic",
    ("topic", "Describe"): "DescribeTopic",
    ("topic", "DescribeConfigs"): "DescribeTopicDynamicConfiguration",
    ("group", "Read"): "DescribeGroup AlterGroup",
    ("group", "Describe"): "DescribeGroup",
    ("transactional-id", "Write"): "DescribeTransactionalId AlterTransactionalId",
}

# Names are without the gate's prefix, and a last `*` stands for any ending. Read and Write imply Describe.
ROLES: dict[str, dict[tuple[Kind, Operation], str]] = {
    "gate": {
        (
            "topic",
            "Read",
        ): "proposed rerouted opinions resolutions results policies state keys audit events feedback escalate.*",
        ("topic", "Write"): "execute escalate.* feedback events audit state keys rerouted reviews",
        ("topic", "Describe"): "*",
        ("topic", "DescribeConfigs"): "*",
        ("group", "Read"): "gate webhook.*",
        ("transactional-id", "Write"): "gate.*",
    },
    "critic": {("topic", "Read"): "reviews", ("topic", "Write"): "opinions", ("group", "Read"): "critic"},
    "agent": {("topic", "Read"): "feedback", ("topic", "Write"): "proposed"},
    # An agent that acts itself. A report of failure frees a place in a limit, so other agents may not make one.
    "caller": {("topic", "Read"): "feedback", ("topic", "Write"): "proposed results"},
    "executor": {
        ("topic", "Read"): "execute parked results keys",
        ("topic", "Write"): "results parked",
        ("group", "Read"): "executor.*",
    },
    "reviewer": {
        ("topic", "Read"): "state events resolutions sessions audit keys escalate.* execute",
        ("topic", "Write"): "resolutions sessions",
        ("group", "Describe"): "gate",
    },
    # Whoever may write `policies` decides what executes, so no other role may.
    "policy-admin": {
        ("topic", "Read"): "audit state keys events",
        ("topic", "Write"): "policies",
        ("topic", "Create"): "escalate.*",
        ("topic", "Describe"): "*",
        ("topic", "DescribeConfigs"): "*",
        ("transactional-id", "Write"): "policy-admin",
    },
    "auditor": {("topic", "Read"): "audit state keys"},
    "archiver": {("topic", "Read"): "audit state", ("topic", "Delete"): "audit"},
    "eraser": {
        ("topic", "Read"): "audit state keys parked events",
        ("topic", "Write"): "resolutions keys",
        ("topic", "Delete"): "keys",
        ("transactional-id", "Write"): "gate.keys",
    },
    "shadow": {
        ("topic", "Read"): "proposed shadow.*",
        ("topic", "Write"): "shadow.*",
        ("topic", "Create"): "shadow.*",
        ("topic", "DescribeConfigs"): "proposed shadow.*",
        ("group", "Read"): "shadow.*",
        ("transactional-id", "Write"): "shadow.*",
    },
}


class Grant(NamedTuple):
    operation: Operation
    kind: Kind
    name: str
    prefixed: bool

    def covers(self, name: str) -> bool:
        return name.startswith(self.name) if self.prefixed else name == self.name


def grants(role: str, topics: Topics, *, create: bool = False) -> list[Grant]:
    """`create` lets the gate make its own topics."""
    rights = dict(ROLES[role])
    if create and role == "gate":
        rights["topic", "Create"] = "*"
    return [
        Grant(operation, kind, topics[name.removesuffix("*")], name.endswith("*"))
        for (kind, operation), names in rights.items()
        for name in names.split()
    ]


def iam_policy(cluster_arn: str, wanted: Iterable[Grant]) -> dict[str, Any]:
    """The same rights for Amazon MSK, where ACLs have no effect on those who sign in with IAM."""
    if not (arn := re.fullmatch(r"(arn:[\w-]+:kafka:[\w-]+:\d+):cluster/([\w-]+/[\w-]+)", cluster_arn)):
        raise ValueError("give the cluster's ARN, as in arn:aws:kafka:eu-west-1:123456789012:cluster/NAME/UUID")
    resources = {"Connect WriteDataIdempotently": [cluster_arn]}
    for grant in wanted:
        resource = f"{arn[1]}:{grant.kind}/{arn[2]}/{grant.name}{'*' * grant.prefixed}"
        resources.setdefault(_IAM_ACTIONS[grant.kind, grant.operation], []).append(resource)
    statements = [
        {"Effect": "Allow", "Action": [f"kafka-cluster:{action}" for action in actions.split()], "Resource": named}
        for actions, named in resources.items()
    ]
    return {"Version": "2012-10-17", "Statement": statements}


async def allow(cluster: Cluster, wanted: Iterable[tuple[str, Grant]]) -> None:
    """Adds each principal's grant, and takes none away. Brokers learn of them a moment after this returns."""
    async with running(cluster.admin()) as admin:
        for principal, grant in wanted:
            pattern, operation = _PREFIXED if grant.prefixed else _LITERAL, OPERATIONS[grant.operation]
            request = CreateAclsRequest(_KINDS[grant.kind], grant.name, pattern, principal, "*", operation, _ALLOW)
            [(code, message)] = (await admin.send(request)).creation_responses
            if code:
                raise for_code(code)(f"cannot let {principal} {grant.operation} {grant.name}: {message or 'refused'}")
