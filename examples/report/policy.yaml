# A report that goes back to its author with numbered objections, twice at most, and then to an editor.
version: 1
name: reports

queues:
  editors: {sla: 2h}
default_queue: editors

actions:
  publish_report:
    criticality: medium
    description: Publishes a report on the line items in the facts.
    arguments:
      type: object
      required: [title, total, text]
      additionalProperties: false
      properties:
        title: {type: string}
        total: {type: number}
        text: {type: string}
    revise: {max_rounds: 2}
    rules:
      # Arithmetic is no job for a model.
      - id: wrong-total
        when: args.total != sum(facts.line_items.map(item, item.revenue))
        message: The total is not the sum of the line items.
    patterns:
      - id: untraceable-number
        check: A number in the text is neither a line item in the facts nor worked out from them.
      - id: wordy
        check: The report repeats itself.
        blocking: false
