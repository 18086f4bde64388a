version: 1
name: people
queues:
  finance: {sla: 30m}
  risk: {sla: 45m}
  general: {sla: 1h}
  treasury: {sla: 2h, approvers: 2}
  unused: {sla: 3h}
default_queue: general
actions:
  refund:
    criticality: high
    arguments:
      type: object
      required: [amount]
      properties:
        amount: {type: number, exclusiveMinimum: 0}
    rules:
      - {id: too-much, when: args.amount > 5000, message: Refunds above 5000 need a person., queue: risk}
    patterns:
      - {id: wrong-amount, check: The amount is not the price of the item., queue: finance}
  transfer:
    criticality: high
    critic: none
    rules:
      - {id: any-transfer, when: args.amount > 0, queue: treasury}
  note:
    criticality: low
    patterns:
      - {id: invented, check: The note invents something.}
