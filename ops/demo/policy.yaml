version: 1
name: demo

queues:
  finance: {sla: 5m}
  risk: {sla: 15m}
  general: {sla: 1h}
default_queue: general

history: {window: 30d}

actions:
  refund:
    criticality: high
    description: Pays money back to a customer.
    arguments:
      type: object
      required: [order_id, item, amount, account]
      additionalProperties: false
      properties:
        order_id: {type: string}
        item: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
        account: {type: string}
    lookups:
      customer: {service: bank, path: "/customers/{subject}"}
    editable: [amount]
    rules:
      - id: other-account
        when: args.account != facts.customer.account
        message: This is not the customer's bank account.
        queue: risk
        override: never
      - id: over-authorisation
        when: args.amount > 5000
        message: Refunds above 5,000 need a person.
        queue: finance
      - id: above-order-total
        when: args.amount > facts.order.total
        message: The refund is larger than the order.
        queue: finance
      - id: not-the-buyer
        when: facts.order.customer_id != subject
        message: The order belongs to someone else.
        queue: risk
        override: never
    limits:
      - {id: repeat-refund, per: args.order_id, window: 30d, max_count: 1, queue: risk}
    patterns:
      - id: wrong-amount
        check: The amount is not the price of the items that the customer asked to have refunded.
        queue: finance
      - id: not-asked-for
        check: The customer never asked for this refund, or took the request back.

  add_note:
    criticality: low
    description: Adds a note to the customer's file.
    patterns:
      - id: invented-detail
        check: The note states something that the conversation does not.
