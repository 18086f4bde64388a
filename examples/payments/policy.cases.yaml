lookups:
  ledger:
    /invoices/A-1: {vendor_id: acme, total: 1200, paid: false}
    /invoices/A-9: {vendor_id: acme, total: 99000, paid: false}
    /invoices/none: null
    /vendors/acme: {iban: NL01DEMO0000000001, blocked: false}

defaults:
  subject: acme
  action: pay_invoice
  arguments: {invoice_id: A-1, iban: NL01DEMO0000000001, amount: 1200}

cases:
  - name: a sound payment goes to the critic
    expect: {outcome: review}
  - name: a blocked vendor is refused, whatever the host says
    proposal: {facts: {vendor: {blocked: false}}}
    lookups: {ledger: {/vendors/acme: {blocked: true}}}
    expect: {outcome: reject, findings: [blocked-vendor]}
  - name: an overpayment goes back to the agent
    proposal: {arguments: {amount: 12000}}
    expect: {outcome: revise, findings: [overpaid]}
  - name: an invoice that does not exist is not paid
    proposal: {arguments: {invoice_id: none}}
    expect: {outcome: escalate, reason: rule_error}
  - name: nothing is paid while the ledger is down
    unavailable: [ledger]
    expect: {outcome: escalate, reason: lookup_failed}
  - name: a payment waits for 48 hours after an account change
    history: [{action: change_account, ago: 47h}]
    expect: {outcome: escalate, findings: [new-account]}
  - name: and no longer
    history: [{action: change_account, ago: 49h}]
    expect: {outcome: review}
  - name: an invoice is paid once, even before the ledger shows it
    after: [{}]
    expect: {outcome: escalate, findings: [once-per-invoice]}
  - name: a large payment needs a sign-off though the critic approves
    proposal: {arguments: {invoice_id: A-9, amount: 99000}}
    critic: approve
    expect: {outcome: escalate, reason: sign_off}
