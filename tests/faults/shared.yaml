# What `Rig.share_limits` adds to policy.yaml. Traffic asks for several times what the limits allow.
queues:
  # An open case keeps its places, so every case must end soon.
  general: {sla: 2s, expires_after: 4s}
  finance: {sla: 2s, expires_after: 4s}

limits:
  - {id: company, actions: [refund], scope: all, window: 3s, sum: args.amount, max_sum: 1800, override: never}
  - {id: shop, actions: [refund], scope: all, per: args.shop, window: 3s, max_count: 8, override: never}

# These two go to the action.
lookups:
  order: {service: orders, path: "/orders/{args.order_id}"}
rules:
  - {id: blocked, when: facts.order.blocked, override: never}
