version: 1
name: sample
queues:
  general: {sla: 1h, expires_after: 2d}
  finance: {sla: 5m, on_breach: general}
  treasury: {sla: 10m, approvers: 2}
default_queue: general
remember: 48h
budget: {max_cost: 10, window: 24h}
lists: {blocked: [mallory]}
sources: {terms: {current: "7"}}
context: {guidance: Refund only what was paid., hide: [facts.card]}
actions:
  refund:
    criticality: high
    arguments: {type: object, required: [amount], properties: {amount: {type: number}}}
    values: {large: args.amount > 1000}
    rules:
      - {id: large, when: large, message: Large refunds need two people., queue: treasury}
      - {id: blocked, when: subject in lists.blocked, override: never}
    limits:
      - {id: daily, window: 24h, sum: args.amount, max_sum: 5000, queue: finance}
    patterns:
      - {id: wrong, check: The amount is wrong., queue: finance}
      - {id: wordy, check: It is wordy., blocking: false}
  report:
    criticality: medium
    revise: {max_rounds: 1}
    patterns:
      - {id: wrong, check: A number is wrong.}
