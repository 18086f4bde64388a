# promtool test rules alerts.test.yaml
# In each, all is well at first and then it is not.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'secondpass_partitions', values: 4x10 stale}
    alert_rule_test:
      - {alertname: SecondpassGateDown, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassGateDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No gate worker is running, so nothing is decided.
  - interval: 1m
    input_series:
      - {series: 'secondpass_partitions', values: 4x40}
      - {series: 'secondpass_partitions_answering', values: 4x10 3x30}
    alert_rule_test:
      - {alertname: SecondpassPartitionsUnowned, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassPartitionsUnowned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Some partitions have no worker, so their subjects get no verdicts.
  - interval: 1m
    input_series:
      - {series: 'secondpass_alarms_total{event="input_lost"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: SecondpassInputLost, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassInputLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Kafka lost records of an input topic.
  - interval: 1m
    input_series:
      - {series: 'secondpass_verdicts_total{reason="approved"}', values: 0+100x40}
      - {series: 'secondpass_verdicts_total{reason="critic_timeout"}', values: 0+1x10 60+50x30}
    alert_rule_test:
      - {alertname: SecondpassCriticFailing, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassCriticFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Over a tenth of proposals escalate because the model did not judge them.
  - interval: 1m
    input_series:
      - {series: 'secondpass_verdict_seconds_bucket{le="15.0"}', values: 0+100x10 1000x30}
      - {series: 'secondpass_verdict_seconds_bucket{le="60.0"}', values: 0+100x40}
      - {series: 'secondpass_verdict_seconds_bucket{le="+Inf"}', values: 0+100x40}
    alert_rule_test:
      - {alertname: SecondpassVerdictsSlow, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassVerdictsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Verdicts take longer than a review's deadline, so a backlog is growing.
  - interval: 1m
    input_series:
      - {series: 'secondpass_partition_drops_total', values: 0+1x10 20+10x30}
    alert_rule_test:
      - {alertname: SecondpassPartitionsFlapping, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassPartitionsFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Transactions keep failing.
  - interval: 1m
    input_series:
      - {series: 'secondpass_overdue_cases', values: 0x10 2x30}
    alert_rule_test:
      - {alertname: SecondpassCasesOverdue, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassCasesOverdue
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Cases have breached their SLA and are still open.
  - interval: 1m
    input_series:
      - {series: 'secondpass_webhook_calls_total{result="failed"}', values: 0 1x9 2+1x30}
    alert_rule_test:
      - {alertname: SecondpassWebhookFailing, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassWebhookFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A webhook's receiver keeps refusing calls.
  - interval: 1m
    input_series:
      - {series: 'secondpass_results_total{status="unknown"}', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: SecondpassResultsUnknown, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassResultsUnknown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: An executor cannot tell whether an action happened.
  - interval: 1m
    input_series:
      - {series: 'secondpass_pauses', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: SecondpassStillPaused, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassStillPaused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A pause is in force, so all that it matches escalates.
  - interval: 1m
    input_series:
      - {series: 'secondpass_policy_info{digest="a"}', values: 1x40}
      - {series: 'secondpass_policy_info{digest="b"}', values: _x10 1x30}
    alert_rule_test:
      - {alertname: SecondpassPoliciesDiffer, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassPoliciesDiffer
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Gate workers run different policies, so a roll-out is stuck.
  - interval: 1m
    input_series:
      - {series: 'secondpass_lookups_total{service="ledger",status="found"}', values: 0+100x40}
      - {series: 'secondpass_lookups_total{service="ledger",status="failed"}', values: 0+1x10 60+50x30}
    alert_rule_test:
      - {alertname: SecondpassLookupsFailing, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassLookupsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: page, service: ledger}
            exp_annotations:
              summary: Over a tenth of the look-ups at a service fail, so their actions escalate.
  - interval: 1m
    input_series:
      - {series: 'secondpass_lookup_seconds_bucket{service="ledger",le="1"}', values: 0+100x10 1000x30}
      - {series: 'secondpass_lookup_seconds_bucket{service="ledger",le="5"}', values: 0+100x41}
      - {series: 'secondpass_lookup_seconds_bucket{service="ledger",le="+Inf"}', values: 0+100x41}
    alert_rule_test:
      - {alertname: SecondpassLookupsSlow, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassLookupsSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket, service: ledger}
            exp_annotations:
              summary: A service is slow, and so are the verdicts that need it.
  - interval: 1m
    input_series:
      - {series: 'secondpass_worker_restarts_total{worker="2"}', values: 0x4 1x5 2+1x30}
    alert_rule_test:
      - {alertname: SecondpassWorkersRestarting, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassWorkersRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Workers keep ending, and their supervisor keeps starting them again.
  - interval: 1m
    input_series:
      - {series: 'secondpass_core_errors_total', values: 0x10 1x30}
    alert_rule_test:
      - {alertname: SecondpassCoreErrors, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassCoreErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A record met a bug in the gate, and escalated.
  - interval: 1m
    input_series:
      - {series: 'secondpass_unfinished_oldest_seconds{state="unreported"}', values: 0x10 60+60x30}
    alert_rule_test:
      - {alertname: SecondpassActionsUnfinished, eval_time: 9m, exp_alerts: []}
      - alertname: SecondpassActionsUnfinished
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: ticket, state: unreported}
            exp_annotations:
              summary: An approved action has waited over 15 minutes for its caller to collect it or report on it.
  # These change after three hours. One action rises, one falls, one is steady, and one is too rare to tell.
  - interval: 5m
    input_series:
      - {series: 'secondpass_verdicts_total{action="rises",outcome="execute"}', values: 0+90x60}
      - {series: 'secondpass_verdicts_total{action="rises",outcome="escalate"}', values: 0+10x36 400+40x23}
      - {series: 'secondpass_verdicts_total{action="falls",outcome="execute"}', values: 0+90x60}
      - {series: 'secondpass_verdicts_total{action="falls",outcome="escalate"}', values: 0+10x36 stale}
      - {series: 'secondpass_verdicts_total{action="steady",outcome="execute"}', values: 0+900x60}
      - {series: 'secondpass_verdicts_total{action="steady",outcome="escalate"}', values: 0+100x36 3720+120x23}
      - {series: 'secondpass_verdicts_total{action="rare",outcome="execute"}', values: 0+1x60}
      - {series: 'secondpass_verdicts_total{action="rare",outcome="escalate"}', values: 0x36 1+1x23}
    alert_rule_test:
      - {alertname: SecondpassEscalationRateDrifting, eval_time: 3h, exp_alerts: []}
      - alertname: SecondpassEscalationRateDrifting
        eval_time: 4h15m
        exp_alerts:
          - exp_labels: {severity: ticket, action: rises}
            exp_annotations:
              summary: An action escalates far more or far less often than in the day before.
          - exp_labels: {severity: ticket, action: falls}
            exp_annotations:
              summary: An action escalates far more or far less often than in the day before.
  - interval: 5m
    input_series:
      - {series: 'secondpass_verdicts_total{action="refund",reason="approved"}', values: 0+90x60}
      - {series: 'secondpass_verdicts_total{action="refund",reason="critic_rejected"}', values: 0+10x36 360x23}
    alert_rule_test:
      - {alertname: SecondpassCriticApprovesEverything, eval_time: 3h, exp_alerts: []}
      - alertname: SecondpassCriticApprovesEverything
        eval_time: 3h40m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: The critic has all but ceased to stop anything, so mistakes may be executing.
  # The action that it used to stop is not proposed any more, which says nothing of the critic.
  - interval: 5m
    input_series:
      - {series: 'secondpass_verdicts_total{action="note",reason="approved"}', values: 0+90x60}
      - {series: 'secondpass_verdicts_total{action="refund",reason="approved"}', values: 0+10x36 360x23}
      - {series: 'secondpass_verdicts_total{action="refund",reason="critic_rejected"}', values: 0+10x36 360x23}
    alert_rule_test:
      - {alertname: SecondpassCriticApprovesEverything, eval_time: 3h, exp_alerts: []}
      - {alertname: SecondpassCriticApprovesEverything, eval_time: 3h40m, exp_alerts: []}
