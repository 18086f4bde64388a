# For one gate. With several in one Prometheus, add a selector for each. docs/runbook.md says what to do.
groups:
  - name: secondpass
    rules:
      - alert: SecondpassGateDown
        expr: absent(secondpass_partitions)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No gate worker is running, so nothing is decided.
      - alert: SecondpassPartitionsUnowned
        expr: sum(secondpass_partitions_answering) < max(secondpass_partitions)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Some partitions have no worker, so their subjects get no verdicts.
      - alert: SecondpassInputLost
        expr: sum(increase(secondpass_alarms_total{event="input_lost"}[30m])) > 0
        labels: {severity: page}
        annotations:
          summary: Kafka lost records of an input topic.
      - alert: SecondpassCriticFailing
        expr: >-
          sum(rate(secondpass_verdicts_total{reason=~"critic_(timeout|error|unparseable)"}[5m]))
          / sum(rate(secondpass_verdicts_total[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over a tenth of proposals escalate because the model did not judge them.
      - alert: SecondpassVerdictsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(secondpass_verdict_seconds_bucket[5m]))) > 15
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Verdicts take longer than a review's deadline, so a backlog is growing.
      - alert: SecondpassPartitionsFlapping
        expr: sum(increase(secondpass_partition_drops_total[10m])) > 20
        labels: {severity: ticket}
        annotations:
          summary: Transactions keep failing.
      - alert: SecondpassWorkersRestarting
        expr: sum(increase(secondpass_worker_restarts_total[30m])) > 2
        labels: {severity: ticket}
        annotations:
          summary: Workers keep ending, and their supervisor keeps starting them again.
      - alert: SecondpassCasesOverdue
        expr: sum(secondpass_overdue_cases) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Cases have breached their SLA and are still open.
      - alert: SecondpassWebhookFailing
        expr: sum(rate(secondpass_webhook_calls_total{result="failed"}[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: A webhook's receiver keeps refusing calls.
      - alert: SecondpassResultsUnknown
        expr: sum(increase(secondpass_results_total{status="unknown"}[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: An executor cannot tell whether an action happened.
      - alert: SecondpassStillPaused
        expr: max(secondpass_pauses) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: A pause is in force, so all that it matches escalates.
      - alert: SecondpassPoliciesDiffer
        expr: count(count by (digest) (secondpass_policy_info)) > 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Gate workers run different policies, so a roll-out is stuck.
      - alert: SecondpassLookupsFailing
        expr: >-
          sum by (service) (rate(secondpass_lookups_total{status="failed"}[5m]))
          / sum by (service) (rate(secondpass_lookups_total[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over a tenth of the look-ups at a service fail, so their actions escalate.
      - alert: SecondpassLookupsSlow
        expr: histogram_quantile(0.95, sum by (le, service) (rate(secondpass_lookup_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: A service is slow, and so are the verdicts that need it.
      - alert: SecondpassCoreErrors
        expr: sum(increase(secondpass_core_errors_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A record met a bug in the gate, and escalated.
      - alert: SecondpassActionsUnfinished
        expr: max by (state) (secondpass_unfinished_oldest_seconds) > 900
        labels: {severity: ticket}
        annotations:
          summary: An approved action has waited over 15 minutes for its caller to collect it or report on it.
      # The next two alerts compare each action with its own last day, so they need that much history.
      - record: action:verdicts:increase1h
        expr: sum by (action) (increase(secondpass_verdicts_total[1h]))
      - record: action:escalations:ratio1h
        expr: >-
          (sum by (action) (increase(secondpass_verdicts_total{outcome="escalate"}[1h])) or action:verdicts:increase1h * 0)
          / action:verdicts:increase1h
      - record: action:escalations:ratio_day_before
        expr: >-
          (sum by (action) (increase(secondpass_verdicts_total{outcome="escalate"}[1d] offset 1h)) or action:verdicts:increase1h * 0)
          / sum by (action) (increase(secondpass_verdicts_total[1d] offset 1h))
      # It has moved by half or by 20 points, and by more than chance would: 20 cases in the hour.
      - alert: SecondpassEscalationRateDrifting
        expr: >-
          abs(action:escalations:ratio1h - action:escalations:ratio_day_before)
          > clamp_max(action:escalations:ratio_day_before / 2, 0.2)
          and abs(action:escalations:ratio1h - action:escalations:ratio_day_before) * action:verdicts:increase1h > 20
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: An action escalates far more or far less often than in the day before.
      - record: action:critic_stops:expected30m
        expr: >-
          sum by (action) (increase(secondpass_verdicts_total{reason=~"approved|critic_rejected|low_confidence"}[30m]))
          * sum by (action) (increase(secondpass_verdicts_total{reason=~"critic_rejected|low_confidence"}[1d] offset 30m))
          / (sum by (action) (increase(secondpass_verdicts_total{reason=~"approved|critic_rejected|low_confidence"}[1d] offset 30m)) > 0)
      # It should have stopped ten or more, and has stopped under a tenth of that.
      - alert: SecondpassCriticApprovesEverything
        expr: >-
          (sum(increase(secondpass_verdicts_total{reason=~"critic_rejected|low_confidence"}[30m])) or vector(0))
          < (sum(action:critic_stops:expected30m) >= 10) / 10
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The critic has all but ceased to stop anything, so mistakes may be executing.
