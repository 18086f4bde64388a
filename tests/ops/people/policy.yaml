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
  exchange:
    criticality: high
    critic: none
    arguments:
      type: object
      required: [order_id, item_ids, reason]
      properties:
        order_id: {type: string}
        item_ids: {type: array, items: {type: string}}
        reason: {enum: [too small, broken]}
        express: {type: boolean}
        address: {type: object, properties: {city: {type: string}}}
    editable: [item_ids, reason, express, address]
    rules:
      - {id: not-delivered, when: 'facts.orders[args.order_id].status != "delivered"'}
  pay:
    criticality: high
    critic: none
    lookups:
      vendor: {service: ledger, path: "/{subject}"}
    values:
      headroom: facts.vendor.cap - args.amount
    context: {show: [headroom]}
    rules:
      - {id: other-account, when: args.iban != facts.vendor.iban}
      - {id: blocked-vendor, when: facts.vendor.blocked, then: deny}
      - {id: large, when: args.amount > 1000, then: sign_off}
  send_mail:
    criticality: low
    critic: none
    executed_by: caller
  note:
    criticality: low
    patterns:
      - {id: invented, check: The note invents something.}
