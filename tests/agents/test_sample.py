"""The random sample of automatic executions, in the core."""

from secondpass.agents.engine.core import Core
from secondpass.agents.engine.driver import Driver
from secondpass.agents.engine.events import Event
from secondpass.agents.engine.local_gate import LocalGate
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas.audit import Settings
from secondpass.schemas.proposal import Proposal

POLICY = """
version: 1
name: shop
queues: {general: {sla: 1h}}
default_queue: general
actions:
  refund: {criticality: low, critic: none}
  note: {criticality: low, critic: none}
"""
SAMPLING = Rulebook.parse(POLICY.replace("note: {", "note: {sample: 0, ") + "sample: 0.25")


def chosen(driver, action="refund", count=400):
    proposals = [Proposal(id=f"{action}{n}", subject="s", action=action, arguments={}) for n in range(count)]
    verdicts = [driver.submit(Event.of(proposal), 1).verdict for proposal in proposals]
    assert all(verdict.outcome == "execute" and verdict.flagged == verdict.sampled for verdict in verdicts)
    return {verdict.id for verdict in verdicts if verdict.flagged}


def started(rulebook, core=None, **settings):
    driver = Driver(lambda step: None, core, stored=True)
    return driver, driver.configure(rulebook, Settings(**settings), 1)


def test_the_share_is_the_actions_or_else_the_policys_and_the_key_alone_decides_which():
    first, again, other = (started(SAMPLING, sample_key=key)[0] for key in "aab")
    assert chosen(again) == (some := chosen(first)) != chosen(other)
    assert 75 < len(some) < 125
    assert chosen(first, "note") == set()


def test_each_gate_makes_its_own_key_and_keeps_it_across_take_overs_and_policies():
    driver, step = started(SAMPLING)
    key = step.event.message.settings.sample_key
    assert len(key) == 32 and key != started(SAMPLING)[0].core.sample_key
    successor, step = started(SAMPLING, Core(dict(driver.core.changes())))
    assert (step, successor.core.sample_key) == (None, key)
    successor.configure(Rulebook.parse(POLICY), Settings(), 2)
    assert successor.core.sample_key == key


def test_a_policy_without_sample_records_nothing_of_it():
    driver, step = started(Rulebook.parse(POLICY))
    verdict = driver.submit(Event.of(Proposal(id="a", subject="s", action="refund", arguments={})), 1).verdict
    assert b"sample" not in step.event.body and "sample" not in verdict.on_wire()


async def test_the_local_gate_samples_and_a_repeat_says_the_same():
    gate = LocalGate(Rulebook.parse(POLICY + "sample: 1"))
    proposal = {"id": "a", "subject": "s", "action": "refund", "arguments": {}}
    for verdict in (await gate.decide(proposal), await gate.decide(proposal)):
        assert (verdict.flagged, verdict.sampled, verdict.doubted) == (True, True, False)
