# Nobody may override a limit here, so the checker can hold every execution to them.
version: 1
name: faults

queues:
  general: {sla: 1s, expires_after: 2s}
  finance: {sla: 1h}
default_queue: general

actions:
  refund:
    criticality: high
    arguments:
      type: object
      required: [order_id, amount]
      properties:
        order_id: {type: string}
        amount: {type: number}
        shop: {type: string}
    rules:
      - {id: large, when: args.amount > 200, message: Large refunds need a person., queue: finance}
    limits:
      - {id: total, window: 1h, sum: args.amount, max_sum: 500, queue: finance, override: never}
      - {id: burst, window: 2s, max_count: 20, queue: finance, override: never}
    patterns:
      - {id: wrong-amount, check: The amount is not the price of the item., queue: finance}
