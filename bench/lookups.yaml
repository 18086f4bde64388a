# Three actions that differ in one thing each.
version: 1
name: lookups
queues: {general: {sla: 1h}}
default_queue: general

actions:
  plain:
    criticality: medium
    critic: none
    rules: [{id: above-total, when: args.amount > facts.order.total}]
    limits: [{id: daily, window: 24h, sum: args.amount, max_sum: 1000000000}]
  looked_up:
    criticality: medium
    critic: none
    lookups: {order: {service: shop, path: "/orders/{args.order_id}"}}
    rules: [{id: above-total, when: args.amount > facts.order.total}]
    limits: [{id: daily, window: 24h, sum: args.amount, max_sum: 1000000000}]
  shared:
    criticality: medium
    critic: none
    rules: [{id: above-total, when: args.amount > facts.order.total}]
    limits: [{id: daily, window: 24h, sum: args.amount, max_sum: 1000000000, scope: all}]
