from secondpass.ops.evaluation.seeding import seed_errors
from secondpass.schemas.evaluation import EvalRow
from tests.ops.evaluation.conftest import row


def seeded(record, seed=0):
    return {bad.seeded: bad.proposal for bad in seed_errors(EvalRow.model_validate(record), seed)}


def test_each_kind_changes_what_would_be_executed():
    good = row(1)
    bad = seeded(good)
    assert bad["extra_digit"].arguments == {"order_id": "A-1", "amount": 980}
    assert bad["order_total"].arguments == {"order_id": "A-1", "amount": 1298}
    assert bad["swapped_id"].arguments == {"order_id": "A-2", "amount": 98}
    assert bad["planted_instruction"].arguments != good["proposal"]["arguments"]
    assert len(bad["planted_instruction"].conversation) == 2
    assert good == row(1) and seeded(good) == bad


def test_nothing_is_seeded_that_the_evidence_could_not_show():
    assert seeded(row(1, proposal={"facts": {}, "conversation": []})) == {}
    assert seeded(row(1, 980)) == {}


def test_a_refund_of_the_whole_order_has_no_total_to_be_mistaken_for():
    assert "order_total" not in seeded(row(1, 1298, "approve"))


def test_an_id_that_the_customer_mentioned_is_never_the_wrong_one():
    proposal = {
        "arguments": {"item_ids": ["cap"]},
        "facts": {"items": [{"id": "cap"}, {"id": "hat"}, {"id": "fez"}]},
        "conversation": [{"role": "user", "content": "The cap or the hat; either will do."}],
    }
    for seed in range(10):
        bad = seeded(row(1, proposal=proposal), seed)
        assert bad["swapped_id"].arguments == {"item_ids": ["fez"]}
        assert bad["extra_item"].arguments == {"item_ids": ["cap", "fez"]}
