# What your agents may do. Try it:
#   secondpass check --policy policy.yaml --rules-only proposals.jsonl
# Then drop --rules-only and add --critic-url and --critic-model, and a model reviews what the rules let through.
version: 1
name: starter

# Where stopped actions wait for a person, and for how long before an alarm.
queues:
  finance: {sla: 15m}
  general: {sla: 1h}
default_queue: general

# An action that is not listed here escalates.
actions:
  refund:
    # low, medium or high: how sure the critic must be.
    criticality: high

    # A JSON Schema. Paste in the parameters of your tool's definition.
    arguments:
      type: object
      required: [order_id, amount]
      additionalProperties: false
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}

    # CEL over args, facts, subject, agent, sources and now. True stops the action, and so does a missing fact.
    # Facts come from your program, never from the agent's model.
    rules:
      - id: above-order-total
        when: args.amount > facts.order.total
        message: The refund is larger than the order.
        queue: finance
      - id: not-the-buyer
        when: facts.order.customer_id != subject
        message: The order belongs to someone else.
        override: never # Not even a person may approve past this one.

    # Sliding windows, for each subject.
    limits:
      - {id: one-per-order, per: args.order_id, window: 30d, max_count: 1}
      - {id: daily-total, window: 24h, sum: args.amount, max_sum: 1000, queue: finance}

    # The critic's checklist: mistakes that only reading the conversation shows.
    patterns:
      - id: wrong-amount
        check: The amount is not the price of the items that the customer asked to have refunded.
        queue: finance
      - id: not-asked-for
        check: The customer never asked for this refund, or took the request back.

  add_note:
    criticality: low
    critic: none # Rules alone decide.
    rules:
      - id: too-long
        when: size(args.text) > 500
