"""Compares two policies for checks that were removed or may stop less. The model's word plays no part."""

from collections.abc import Iterator

from secondpass.schemas.policy import Action, Pattern, Policy, Rule

_FOR_THE_READER = {"message", "fix", "severity"}


def weakenings(before: Policy, after: Policy) -> Iterator[str]:
    """Whether one expression or sentence stops all that another does cannot be proved, so any change counts."""
    for name, old in before.actions.items():
        new = after.actions[name]
        yield from (f"{name}: {fault}" for fault in _in_action(old, new))
        needed = {check.queue or old.queue or before.default_queue for check in _checks(old).values()}
        most = max(before.queues[queue].approvers for queue in {*needed, old.queue or before.default_queue})
        for key, check in _checks(new).items():
            queue = check.queue or new.queue or after.default_queue
            if key not in _checks(old) and after.queues[queue].approvers < most:
                yield f"{name}: the new {key} sends cases to {queue}, where one approver is enough"


def _in_action(old: Action, new: Action) -> Iterator[str]:
    olds, news = _checks(old), _checks(new)
    for key, check in olds.items():
        if key not in news:
            yield f"the {key} is removed"
        elif changed := [f for f, value in check if f not in _FOR_THE_READER and getattr(news[key], f) != value]:
            yield f"the {key} has a different {' and '.join(f'`{field}`' for field in changed)}, and may stop less"
    for key, check in news.items():
        if key not in olds and isinstance(check, Pattern) and not check.blocking:
            yield f"the new {key} does not block, so what the critic files under it executes"
    if any(each.verdict == "approve" and each not in old.precedents for each in new.precedents):
        yield "a new precedent tells the critic to approve"
    if any(each.verdict == "reject" and each not in new.precedents for each in old.precedents):
        yield "a precedent that told the critic to reject is gone"


def _checks(action: Action) -> dict[str, Rule | Pattern]:
    rules: dict[str, Rule | Pattern] = {f"rule {rule.id}": rule for rule in action.rules}
    return rules | {f"pattern {pattern.id}": pattern for pattern in action.patterns}
