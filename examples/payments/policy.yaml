# Accounts payable. The subject of a proposal is the vendor, and every fact comes from the ledger.
version: 1
name: payments

queues:
  treasury: {sla: 15m}
default_queue: treasury

history: {window: 30d}

limits:
  - id: company-daily
    actions: [pay_invoice, pay_expense]
    scope: all
    window: 24h
    sum: args.amount
    max_sum: 100000

actions:
  pay_invoice:
    criticality: high
    description: Pays a vendor's invoice.
    arguments:
      type: object
      required: [invoice_id, iban, amount]
      additionalProperties: false
      properties:
        invoice_id: {type: string}
        iban: {type: string}
        amount: {type: number, exclusiveMinimum: 0}
    lookups:
      invoice: {service: ledger, path: "/invoices/{args.invoice_id}"}
      vendor: {service: ledger, path: "/vendors/{facts.invoice.vendor_id}"}
    editable: [invoice_id, amount]
    values:
      account_changes: history.filter(past, past.action == "change_account" && past.outcome == "execute")
      shortfall: facts.invoice.total - args.amount
    context: {show: [shortfall]}
    rules:
      - id: blocked-vendor
        when: facts.vendor.blocked
        message: This vendor must not be paid.
        then: deny
      # History is kept by subject, so a payment under another subject would not see the vendor's account changes.
      - id: other-vendor
        when: facts.invoice.vendor_id != subject
        message: The invoice is another vendor's.
        override: never
      - id: already-paid
        when: facts.invoice.paid
        message: The invoice is already paid.
        override: never
      - id: other-account
        when: args.iban != facts.vendor.iban
        message: This is not the vendor's account.
        override: never
      - id: overpaid
        when: shortfall < 0
        message: The amount is more than the invoice's total.
        fix: Pay the invoice's total at most.
        then: revise
      - id: new-account
        when: account_changes.exists(past, now - past.at < duration("48h"))
        message: The vendor's account changed less than 48 hours ago.
      - id: large
        when: args.amount > 50000
        message: Treasury signs off payments above 50,000.
        then: sign_off
    limits:
      # The ledger shows a payment only once it is made. This covers the time from the verdict until then.
      - {id: once-per-invoice, per: args.invoice_id, window: 24h, max_count: 1, override: never}
    patterns:
      - id: not-received
        check: Nothing shows that the goods or services were received.

  pay_expense:
    criticality: medium
    description: Pays an employee's expenses.
    critic: none
    arguments:
      type: object
      required: [amount]
      additionalProperties: false
      properties:
        amount: {type: number, exclusiveMinimum: 0}
    rules:
      - {id: large-expense, when: args.amount > 2000, message: Treasury signs off expenses above 2000., then: sign_off}

  change_account:
    criticality: high
    description: Changes the account that a vendor is paid to.
    arguments:
      type: object
      required: [iban]
      additionalProperties: false
      properties:
        iban: {type: string}
    rules:
      - id: not-from-the-user
        when: '!("user" in origin(args.iban))'
        message: The account number came from a document or from the agent, not from the person.
    patterns:
      - id: not-confirmed
        check: The person only passed on a message that asks for the change, and did not confirm it with the vendor.
