"""A case as long as those of a real shop: many orders, and a long conversation."""

_NAMES = ["Kettle", "Lamp", "Tent", "Rug", "Drill"]


def _order(number):
    items = [
        {"item_id": f"{number}0{at}7", "name": name, "price": 10.5 + at, "options": {"colour": "teal", "size": "L"}}
        for at, name in enumerate(_NAMES)
    ]
    return {"order_id": f"#W{number}", "status": "in transit" if number == 108 else "delivered", "items": items}


def exchange():
    said = [
        {"role": "assistant" if at % 2 else "user", "content": "We spoke of the weather. " * 30} for at in range(24)
    ]
    said[12] = {"role": "user", "content": "It rained. " * 60 + "Please swap the tent from order #W108, as it leaks."}
    return {
        "action": "exchange",
        "arguments": {"order_id": "#W108", "item_ids": ["108027", "108037"], "reason": "broken"},
        "facts": {"orders": {f"#W{number}": _order(number) for number in range(100, 110)}},
        "conversation": [*said, {"role": "user", "content": "Yes, go ahead."}],
    }
