"""docs/messages.md is checked against the code that it describes."""

import re

from secondpass.schemas import wire
from secondpass.schemas.proposal import Proposal
from secondpass.schemas.verdict import Reason, Verdict
from tests.support.data import ROOT

PAGE = (ROOT / "docs" / "messages.md").read_text("utf-8")


def rows(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", section, re.MULTILINE))


def test_the_table_of_reasons_is_the_closed_list():
    assert rows("Reasons") == {reason.value: reason.meaning for reason in Reason}


def test_every_field_of_a_proposal_is_described():
    assert rows("The proposal").keys() == Proposal.model_fields.keys()


def test_the_examples_are_valid_messages():
    proposal, verdict = re.findall(r"```json\n(.*?)```", PAGE, re.DOTALL)
    assert Proposal.model_validate_json(proposal).id == Verdict.model_validate_json(verdict).id


def test_the_stated_limits_are_the_real_ones():
    assert f"| {wire.MAX_DEPTH} levels |" in PAGE and f"| {wire.MAX_RECORD_BYTES >> 20} MiB |" in PAGE
