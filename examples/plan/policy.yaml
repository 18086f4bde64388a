# A deployment plan. Its order, preconditions, verification, rollback and coverage are checked before any model
# sees it, and no answer of the model's overrides them.
version: 1
name: deployments

queues:
  platform: {sla: 30m}
default_queue: platform

lists:
  risky_actions: [migrate, delete, deploy]

actions:
  run_plan:
    criticality: high
    description: Runs the steps against production, in order.
    arguments:
      type: object
      required: [goal, steps]
      additionalProperties: false
      properties:
        goal: {type: string}
        steps: {type: array, minItems: 1}
    plan:
      steps: args.steps
      risky: step.action in lists.risky_actions
    patterns:
      - id: empty-safeguard
        check: A step's verify or rollback would not in fact show that it worked, or undo it.
      - id: beyond-the-goal
        check: A step changes something that the goal does not call for.
