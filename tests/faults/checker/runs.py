"""Each approved action takes effect at most once, and none is lost.

A caller runs an action at most once. An executor's handler may be called again, and the bank then pays once for each
idempotency key.
"""

from tests.faults.checker.history import by_name, name


def violations(history):
    if "runs" not in history.logs:
        return
    approved, runs = {name(each): each for each in history.executions}, by_name(history.logs["runs"])
    results = {name(each): each["result"]["status"] for each in history["feedback"] if each.get("result")}
    unfinished = {name(record.json[1]) for record in history.table("u")}
    for each, calls in runs.items():
        approval = approved.get(each)
        asked = approval and (approval["executed_by"], approval["proposal"]["arguments"])
        if any((call["by"], call["arguments"]) != asked for call in calls):
            yield f"run without approval: {each}"
        if len({call["key"] for call in calls}) > 1 or sum(call["by"] == "caller" for call in calls) > 1:
            yield f"run twice: {each}"
    for each, approval in approved.items():
        calls, result = runs.get(each, ()), results.get(each)
        # A caller may die before it runs or reports. The gate then keeps the action on a list, for a person.
        if not (calls and result) and not (approval["executed_by"] == "caller" and each in unfinished):
            yield f"action lost: {each}"
        if result in ("succeeded", "failed") and (result == "succeeded") != any(call["paid"] for call in calls):
            yield f"result untrue: {each}"
