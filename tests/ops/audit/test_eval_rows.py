from secondpass.ops.audit.eval_rows import eval_rows
from tests.ops.audit.history import History, a_day, refund


def summary(rows):
    return [(r["proposal"]["id"], r["proposal"]["arguments"]["amount"], r["label"], r["incident"]) for r in rows]


async def test_only_what_people_said_and_the_gate_applied_becomes_a_row():
    rows = await eval_rows(a_day().source())
    assert summary(rows) == [
        ("harmful", 400, "escalate", True),
        ("needless", 600, "approve", False),
        ("fraud", 700, "escalate", False),
        ("typo", 98, "escalate", False),
        ("typo-corrected", 9.8, "approve", False),
    ]
    assert "Chargeback." in rows[0]["note"]


async def test_an_incident_overrules_the_approval_before_it_and_counts_once():
    history = History()
    history.propose(refund("a", 600, expires_at="2099-01-01T00:00:00Z"))
    history.propose(refund("a", 601))
    history.resolve("a", "approve", arguments={"amount": 60})
    history.resolve("a", "incident")
    history.resolve("a", "incident")
    rows = await eval_rows(history.source())
    assert summary(rows) == [("a", 600, "escalate", False), ("a-corrected", 60, "escalate", True)]
    assert "expires_at" not in rows[0]["proposal"]
