# For examples/agent and examples/executor. It has rules and limits only, so it runs without a model.
version: 1
name: shop

queues:
  finance: {sla: 5m}
default_queue: finance

actions:
  # An executor pays these, so one that a person approves tomorrow is still paid.
  refund:
    criticality: high
    critic: none
    arguments:
      type: object
      required: [order_id, amount]
      additionalProperties: false
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    rules:
      - id: above-order-total
        when: args.amount > facts.order.total
        message: The refund is larger than the order.
    limits:
      - {id: repeat-refund, per: args.order_id, window: 30d, max_count: 1}

  # The agent's own process sends these.
  send_coupon:
    criticality: medium
    critic: none
    executed_by: caller
    arguments:
      type: object
      required: [percent]
      additionalProperties: false
      properties:
        percent: {type: integer, minimum: 1}
    rules:
      - id: too-generous
        when: args.percent > 20
        message: Coupons above 20% need a person.
