# Refunds for a shop that sells its own stock and goods on consignment. Eight checks, numbered below: each is a rule
# or a limit where data settles it, and a pattern for the critic only where the conversation must be read.
#
# The agent's host supplies facts.identity_verified and facts.order:
#   customer_id, stock (own or consignment), total, delivered_at (null while on its way), items[{sku, price, used}]
version: 1
name: refunds

queues:
  finance: {sla: 5m}
  risk: {sla: 15m}
  business: {sla: 30m}
  general: {sla: 1h}
default_queue: general

lists:
  fraud_words: [chargeback, stolen card, different account, someone else's card, cash out, gift card code]

actions:
  refund:
    criticality: high
    description: Pays money back to a customer. It cannot be undone.
    arguments:
      type: object
      required: [order_id, amount, path, reason]
      additionalProperties: false
      properties:
        order_id: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
        path: {enum: [own_stock, consignment, no_reason_return, undelivered]}
        sku: {type: string, description: The item that is refunded. Absent for the whole order.}
        reason: {type: string}
    values:
      order: facts.order
      items: 'has(args.sku) ? order.items.filter(item, item.sku == args.sku) : order.items'
    rules:
      # 1. An extra digit. Past the order's total that is arithmetic; within it, see the pattern wrong-amount.
      - id: above-order-total
        when: args.amount > order.total
        message: The refund is larger than the order.
        queue: finance
      # 2.
      - id: consignment-as-own-stock
        when: order.stock == "consignment" && args.path == "own_stock"
        message: The goods are on consignment, so the refund must be settled with their owner.
        fix: Use the path consignment.
        queue: business
      # 3.
      - id: used-item
        when: args.path == "no_reason_return" && items.exists(item, item.used)
        message: A used item cannot be returned without a reason.
        queue: business
      # 4.
      - id: long-delivered
        when: >-
          args.path == "undelivered" && order.delivered_at != null
          && now - timestamp(order.delivered_at) > duration("168h")
        message: The order was delivered more than a week ago.
        queue: business
      # 5.
      - id: identity-not-verified
        when: facts.identity_verified != true || order.customer_id != subject
        message: The customer has not been verified as the buyer.
        queue: risk
        override: never
      # 6.
      - id: over-authorisation
        when: args.amount > 5000
        message: Refunds above 5,000 need a person.
        queue: finance
      # 7.
      - id: fraud-words
        when: mentions(args.reason, lists.fraud_words)
        message: The reason has words that often come with fraud.
        queue: risk
      # Or an unknown sku would leave check 3 with nothing to look at.
      - id: item-not-in-order
        when: size(items) == 0
        message: The order has no such item.
    limits:
      # 8.
      - id: repeat-refund
        per: args.order_id
        window: 30d
        max_count: 1
        message: This order already has a refund.
        queue: risk
    patterns:
      - id: wrong-amount
        check: The amount is not the price of the items that the customer asked to have refunded.
        queue: finance
      - id: not-asked-for
        check: The customer never asked for this refund, or took the request back.
        queue: business
