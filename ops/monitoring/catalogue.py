"""Every metric, once. The docs, the alerts and the dashboard are tested against this list.

A label's values come from the policy or from a closed list of ours, never from what a model wrote. Agents' names are
the exception, so only the first few get a label of their own.
"""

from enum import Enum
from typing import Literal


class Metric(Enum):
    VERDICTS = "verdicts_total", "counter", "action outcome reason", "Each proposal's first verdict."
    FINDINGS = "findings_total", "counter", "action kind check", "First verdicts that name each rule, limit or pattern."
    AGENT_VERDICTS = "agent_verdicts_total", "counter", "agent outcome", "Each proposal's first verdict, by agent."
    ESCALATIONS = "escalations_total", "counter", "queue", "Proposals that escalated, by the queue that they went to."
    ENDINGS = "escalation_endings_total", "counter", "outcome reason", "Escalations that have ended."
    FLAGGED = "flagged_total", "counter", "action", "Actions that executed with a flag for a doubt."
    SAMPLED = "sampled_total", "counter", "action", "Executions that `sample` chose for a spot check."
    REPEATS = "repeats_total", "counter", "", "Proposals that were answered again."
    RESULTS = "results_total", "counter", "status", "What executors reported."
    ALARMS = "alarms_total", "counter", "event queue", "Breached SLAs, and input that was deleted unread."
    VERDICT_SECONDS = "verdict_seconds", "histogram", "", "From a proposal's timestamp to the commit of its verdict."
    COMMIT_SECONDS = "commit_seconds", "histogram", "", "The length of a transaction."
    TAKEOVER_SECONDS = "takeover_seconds", "histogram", "", "The time to fence and restore a partition."
    DROPS = "partition_drops_total", "counter", "", "Failures after which a partition was taken over again."
    ANSWERING = "partitions_answering", "gauge", "", "The partitions that this worker owns and has restored."
    PARTITIONS = "partitions", "gauge", "", "The partitions that all gate workers must share between them."
    UNDECIDED = "undecided_proposals", "gauge", "phase", "Proposals that are with the critic, or waiting their turn."
    OPEN_CASES = "open_cases", "gauge", "queue", "Escalations that wait for a person."
    OVERDUE_CASES = "overdue_cases", "gauge", "queue", "Open cases that have breached an SLA."
    OLDEST_CASE = "oldest_case_seconds", "gauge", "queue", "How long the oldest open case has waited for a person."
    LIMIT_USED = "shared_limit_used_ratio", "gauge", "action limit", "How full a limit with `scope: all` is; 1 is full."
    PAUSES = "pauses", "gauge", "", "Pauses in force."
    UNFINISHED = "unfinished_actions", "gauge", "state", "Approved actions that callers have not collected or reported."
    UNFINISHED_SECONDS = "unfinished_oldest_seconds", "gauge", "state", "How long the oldest of them has been so."
    LOOKUPS = "lookups_total", "counter", "service status", "What came of each look-up: found, absent or failed."
    LOOKUP_SECONDS = "lookup_seconds", "histogram", "service", "The length of a look-up, with its retries."
    CORE_ERRORS = "core_errors_total", "counter", "", "Records that met a bug in the gate, and escalated."
    WEBHOOK_CALLS = "webhook_calls_total", "counter", "queue result", "Calls delivered or failed, and ones abandoned."
    OPINIONS = "opinions_total", "counter", "model status", "What came of asking each model; `deferred` only queued."
    CRITIC_SECONDS = "critic_seconds", "histogram", "model", "The length of a review, with its retries."
    TOKENS = "critic_tokens_total", "counter", "model kind", "Input, cached and output tokens."
    COST = "critic_cost_total", "counter", "model", "Spending, in the currency of the prices that were given."
    IN_FLIGHT = "critic_in_flight", "gauge", "", "Reviews that this worker has begun and not finished."
    BREAKER_OPEN = "critic_breaker_open", "gauge", "model", "1 while a model is taken to be down."
    READY = "ready", "gauge", "role", "1 while /readyz answers 200."
    RESTARTS = "worker_restarts_total", "counter", "worker", "Times that `run --workers` has started a worker again."
    POLICY = "policy_info", "gauge", "name digest", "1, for the policy that this gate worker runs."

    def __init__(self, name: str, kind: Literal["counter", "gauge", "histogram"], labels: str, meaning: str) -> None:
        self.series, self.kind, self.labels, self.meaning = f"secondpass_{name}", kind, labels.split(), meaning
