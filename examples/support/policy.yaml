# A support agent's answers. Doubt is graded: send, send and flag, ask the customer, or hand off to a person.
version: 1
name: support

queues:
  support: {sla: 10m}
  knowledge: {sla: 4h}
default_queue: support

# An answer from any other version stops, however confident it is.
sources:
  returns-policy: {current: "7", queue: knowledge}

actions:
  send_answer:
    criticality: medium
    description: Sends a message to a customer.
    # The chat program sends the message itself once it has the verdict.
    executed_by: caller
    arguments:
      type: object
      required: [text]
      additionalProperties: false
      properties:
        text: {type: string, minLength: 1, maxLength: 2000}
    # The host declares `stakes: fast` for small talk. It skips the critic, and never the rules.
    fast_track: true
    bands: {flag_below: 0.9, clarify_below: 0.7, escalate_below: 0.5}
    rules:
      - id: promise
        when: mentions(args.text, ["guarantee", "we promise", "legal advice"])
        message: Only a person makes promises.
    patterns:
      - id: unsupported-claim
        check: The answer states a term that no cited source gives.
      - id: curt
        check: The answer is impolite.
        blocking: false
