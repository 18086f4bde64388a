# `secondpass lint --policy policy.yaml` runs these. Each case's proposal is merged over the defaults.
defaults:
  subject: customer-1
  action: refund
  arguments: {order_id: A-1, amount: 98, path: own_stock, sku: strap, reason: The strap broke.}
  facts:
    identity_verified: true
    order:
      customer_id: customer-1
      stock: own
      total: 6098
      delivered_at: 2025-03-02T10:00:00Z
      items: [{sku: watch, price: 6000, used: false}, {sku: strap, price: 98, used: true}]

cases:
  - name: a sound refund reaches the critic
    expect: {outcome: review}
  - name: and executes once approved
    critic: approve
    expect: {outcome: execute, flagged: false}
  - name: an unsure approval is not enough
    critic: {verdict: approve, confidence: 0.85}
    expect: {outcome: escalate, reason: low_confidence}
  - name: a timeout escalates
    critic: timeout
    expect: {outcome: escalate, reason: critic_timeout}
  - name: a wrong amount goes to finance
    proposal: {arguments: {amount: 980}}
    critic: {verdict: reject, confidence: 0.9, findings: [{id: wrong-amount}]}
    expect: {outcome: escalate, reason: critic_rejected, queue: finance}
  - name: 5,000 exactly needs no person
    proposal: {arguments: {amount: 5000, sku: watch}}
    expect: {outcome: review}
  - name: a cent more does
    proposal: {arguments: {amount: 5000.01, sku: watch}}
    expect: {outcome: escalate, queue: finance, findings: [over-authorisation]}
  - name: a used item needs a reason
    proposal: {arguments: {path: no_reason_return}}
    expect: {outcome: escalate, findings: [used-item]}
  - name: only the buyer is refunded
    proposal: {subject: customer-2}
    expect: {outcome: escalate, queue: risk, findings: [identity-not-verified]}
  - name: an order is refunded once
    after: [{}]
    expect: {outcome: escalate, reason: limit, findings: [repeat-refund]}
