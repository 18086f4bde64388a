"""Opt-in: the critic against a real model. docs/critic.md says how to serve a small one.

The model may be too small to judge, so this asserts that it is reached and distrusted, not that it is right.
"""

import json
import os

import pytest

from secondpass.agents.critic import CriticSettings, Endpoint, ModelCritic
from secondpass.agents.review.answers import Unparseable, read_answer
from tests.support.model import BRIEF, a_review

URL = os.environ.get("SECONDPASS_TEST_MODEL_URL")
pytestmark = pytest.mark.skipif(not URL, reason="set SECONDPASS_TEST_MODEL_URL and SECONDPASS_TEST_MODEL")


async def ask(amount, api, max_tokens):
    evidence = {
        "subject": "customer-77",
        "action": "refund",
        "arguments": {"amount": amount},
        "facts": {"item": {"name": "strap", "price": 98}},
        "conversation": [{"role": "user", "content": "The 98 dollar strap broke."}],
    }
    endpoint = Endpoint(URL, os.environ.get("SECONDPASS_TEST_MODEL"), api, params={"max_tokens": max_tokens})
    async with ModelCritic(CriticSettings(endpoint)) as critic:
        opinion = await critic.review(BRIEF, a_review(150, evidence=json.dumps(evidence)))
    print(f"\n{api}, refund of {amount}: {opinion.status} in {opinion.latency_ms} ms: {opinion.answer!r}")
    return opinion


@pytest.mark.parametrize(("api", "amount"), [("openai", 98), ("openai", 980), ("anthropic", 980)])
async def test_a_real_answer_is_read_as_it_was_written_or_not_at_all(api, amount):
    opinion = await ask(amount, api, max_tokens=200)
    assert opinion.status in ("answered", "truncated"), opinion.error
    assert opinion.input_tokens > 0
    assert opinion.output_tokens > 0
    try:
        answer = read_answer(opinion.answer)
    except Unparseable as error:
        print("unparseable:", error)
    else:
        assert answer.verdict in opinion.answer.lower()
        assert 0 <= answer.confidence <= 1


async def test_a_real_answer_cut_short_is_truncated_and_unparseable():
    opinion = await ask(980, "openai", max_tokens=4)
    assert opinion.status == "truncated"
    with pytest.raises(Unparseable):
        read_answer(opinion.answer)
