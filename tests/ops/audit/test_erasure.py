"""Erasure on the pure core, with everything that it writes sealed as the gate does."""

import base64
import json
import random

import pytest

from secondpass.agents.engine.audit_trail import Trail
from secondpass.agents.engine.backfilling import EarlierActions
from secondpass.agents.engine.core import Core, Incompatible
from secondpass.agents.engine.events import Event
from secondpass.ops.audit.replay import replay
from secondpass.ops.audit.verify import verify
from secondpass.schemas import sealed, wire
from secondpass.schemas.audit import Capacity
from secondpass.schemas.key_tree import KeyTree
from secondpass.schemas.resolution import Erasure
from secondpass.streams.gate.sealing import Sealer
from tests.agents.simulation import cluster
from tests.ops.audit.history import source
from tests.support.core import DAY, MINUTE, Gate, answer, policy, said, seeds, store

SECRET = "hunter2"
OWN = {"id": "daily", "window": "1h", "max_count": 2}
HISTORY = {"history": {"window": "1h"}}
TWICE = {"id": "twice", "when": "history.exists(past, past.arguments.amount == args.amount)"}


class ErasableGate(Gate):
    """`written` is all that ever went to the state topic, as if nothing were compacted."""

    def __init__(self, rulebook=None, erasable=True, **settings):
        self.keys, self.written, self.trail, self.sealed = KeyTree(), [], [], {}
        self._chain = Trail(0)
        super().__init__(rulebook, erasable=erasable or None, **settings)

    def restart(self, rulebook=None, **options):
        self.stored = sealed.open_rows(self.keys, self.sealed)
        super().restart(rulebook, **options)

    def request_erasure(self, subject, generation, request_id):
        order = {"erase": True, "request_id": request_id, "subject": subject, "by": "dpo", "generation": generation}
        return self.send("resolutions", order).notice

    def erase(self, subject="s"):
        generation, leaf = self.keys.living(subject)
        while (receipt := self.request_erasure(subject, generation + 1, f"e{generation}")).refusal == "busy":
            pass
        assert receipt.status == "applied"
        self.keys = self.keys.without(leaf)
        self.restart()

    def opened(self):
        return [opened(self.keys, record) for record in self.trail]

    def readable(self):
        """All that someone can see who has both topics from their start, and the keys as they now are."""
        rows = [sealed.open_state(self.keys, key, value) or b"" for key, value in self.written if value]
        return b"\n".join([*self.opened(), *rows]).decode()

    def change_policy(self, rulebook):
        self.restart(rulebook, backfill=True)
        earlier = EarlierActions(rulebook, self.core.unfilled, self.now)
        for record in self.opened():
            earlier.follow(json.loads(record))
        for backfill in earlier.backfills(self.settings.max_bytes, by_subject=True):
            self.apply(Event.of(backfill))
        return earlier.uncounted

    def _commit(self, step):
        self.trail.append(self._chain.append(step, Sealer(self.keys, self.core).record))
        return super()._commit(step)

    def _store(self):
        changes = self.core.changes()
        changes = Sealer(self.keys, self.core).state(changes) if self.settings.erasable else changes
        self.written += changes
        store(self.sealed, changes, self.settings)


def opened(keys, record):
    return sealed.open_record(keys, record) if record.startswith(sealed.MARK) else record


async def replayed(records):
    result = await replay(source(records))
    assert (result.differences, result.faults) == ([], [])
    return result


async def faults_in(records):
    return {fault.kind for fault in (await verify(source(records))).faults} - {"no_head"}


def live_a_little(gate, subject, secret):
    """Puts the secret wherever a subject's data can go. Returns the hashes that would confirm a guess of it."""
    fields = {"subject": subject, "agent": "bot", "facts": {"f": secret}, "metadata": {"m": secret}}
    fields |= {"conversation": [{"role": "user", "content": secret}]}

    def propose(id, amount):
        gate.propose(f"{subject}-{id}", arguments={"amount": amount, "note": secret}, **fields)
        gate.look_up({f"/people/{secret}": {"name": secret}})
        return f"{subject}-{id}"

    objection = answer("reject", 0.99, {"id": "wrong", "claim": secret, "fix": secret})
    flagged = gate.hear(propose("flagged", 1), answer("approve", 0.99, {"id": "wordy", "claim": secret}))
    gate.send(
        "results",
        {"subject": subject, "id": flagged.id, "digest": flagged.digest, "status": "unknown", "detail": secret},
    )
    edited = gate.hear(propose("edited", 2), objection)
    gate.resolve("approve", edited.id, subject=subject, note=secret, arguments={"amount": 3, "note": secret}, seen=[])
    gate.look_up({f"/people/{secret}": {"name": secret}})
    gate.resolve("reject", gate.hear(propose("rejected", 4), objection).id, subject=subject, note=secret)
    gate.hear(propose("escalated", 5), objection)
    propose("reviewing", 6)
    gate.send("proposed", {"subject": subject, "id": "junk", "oops": secret})
    gate.send("results", {"subject": subject, "oops": secret})
    gate.brake("pause", subject=subject, note=secret)
    return [flagged.digest, flagged.content, edited.digest, gate.reviews[edited.id][0].seen]


def rich_policy():
    lookups = {"person": {"service": "crm", "path": "/people/{args.note}"}}
    return policy(HISTORY | {"sample": 1}, lookups=lookups, executed_by="caller", editable=["amount"])


async def test_nothing_personal_of_an_erased_subject_can_be_read_and_all_of_anothers_can():
    gate = ErasableGate(rich_policy(), sample_key="k")
    hashes, _ = live_a_little(gate, "s", SECRET), live_a_little(gate, "other", "kept-word")
    before = gate.readable()
    assert {key[:1] for key, value in gate.written if value and b"sealed" in value} == {bytes([t]) for t in b"bcefhmux"}
    assert all(text in before for text in (SECRET, *hashes))
    assert not any(b"kept-word" in value for value in [*gate.trail, *(value or b"" for _, value in gate.written)])
    gate.erase()
    after = gate.readable()
    assert [text for text in (SECRET, *hashes) if text in after] == []
    assert after.count("kept-word") >= before.count("kept-word")
    assert await faults_in(gate.trail) == await faults_in(gate.opened()) == set()
    result = await replayed(gate.opened())
    assert result.erased == sum(record.startswith(sealed.MARK) for record in gate.opened()) > 20
    assert json.loads(gate.trail[-1])["input"]["by"] == "dpo"


def test_what_comes_late_for_an_erased_action_is_not_kept_under_the_next_key():
    gate = ErasableGate()
    executed = gate.decide("done", metadata={"m": SECRET})
    gate.propose("open", 5)
    gate.erase()
    gate.hear("open", answer(claim=SECRET))
    gate.propose("done", metadata={"m": SECRET})
    gate.send(
        "results", {"subject": "s", "id": "done", "digest": executed.digest, "status": "failed", "detail": SECRET}
    )
    gate.resolve("incident", "done", note=SECRET)
    assert SECRET not in gate.readable()


def test_a_record_that_names_no_subject_keeps_no_text_since_nobody_could_erase_it():
    gate = ErasableGate()
    cut_off = b'{"subject": "s", "arguments": {"card": "%s' % SECRET.encode()
    assert said(gate.send("proposed", cut_off).verdict) == ("escalate", "malformed")
    gate.send("proposed", b"\xff" + cut_off)
    assert SECRET not in gate.readable() and base64.b64encode(b"\xff" + cut_off).decode() not in gate.readable()


@pytest.mark.parametrize("executed_by", ["executor", "caller"])
def test_no_id_of_an_erased_subject_executes_again(executed_by):
    gate = ErasableGate(policy(executed_by=executed_by))
    gate.decide("done", 1)
    gate.decide("uncollected", 2, answer("reject", 0.99, "wrong"), caller="c" * 16)
    gate.resolve("approve", "uncollected")
    escalated = gate.decide("escalated", 3, answer("reject", 0.99, "wrong"))
    gate.propose("reviewing", 4)
    start = len(gate.steps)
    gate.erase()
    ended = [step.verdict for step in gate.steps[start:] if step.verdict]
    assert {each.id: said(each) for each in ended} == dict.fromkeys(("escalated", "reviewing"), ("reject", "erased"))
    start = len(gate.steps)
    gate.hear("reviewing")
    assert gate.resolve("approve", "escalated", digest=escalated.digest).refusal == "ended"
    for amount, id in enumerate(("done", "uncollected", "escalated", "reviewing"), 1):
        for fields in ({"amount": amount}, {"amount": 77}, {"amount": amount, "caller": "d" * 16}):
            assert "erased" in gate.propose(id, **fields).detail
        gate.send("proposed", {"collect": True, "subject": "s", "id": id, "caller": "e" * 16})
    verdicts = [step.verdict for step in gate.steps[start:] if step.verdict]
    assert all(each.repeat and each.runner in (None, "sender") for each in verdicts)
    assert not any(step.outlet or step.reviews for step in gate.steps[start:])


def test_an_id_keeps_its_true_outcome_however_often_its_subject_is_erased():
    gate = ErasableGate()
    gate.decide("done")
    for _ in range(3):
        gate.erase()
        assert said(gate.propose("done")) == ("execute", "approved")
    assert len(gate.executed) == 1


def test_a_copy_of_the_state_from_before_the_erasure_still_knows_the_id():
    gate = ErasableGate()
    gate.decide("done")
    copy = dict(gate.sealed)
    gate.erase()
    gate.sealed = copy
    gate.restart()
    assert gate.propose("done").repeat and len(gate.executed) == 1


async def test_limits_go_on_counting_and_a_rule_that_needs_erased_history_fails_closed():
    gate = ErasableGate(policy(HISTORY, limits=[OWN], rules=[TWICE]))
    gate.decide("a", 1), gate.decide("b", 2)
    gate.erase()
    verdict = gate.decide("c", 1)
    assert {finding.id: finding.code for finding in verdict.findings} == {"twice": "rule_error", "daily": "limit"}
    gate.wait(61 * MINUTE)
    assert said(gate.decide("d", 1, metadata={"m": "came back"})) == ("execute", "approved")
    assert "came back" in gate.readable()
    gate.erase()
    assert "came back" not in gate.readable()
    await replayed(gate.opened())


async def test_new_windows_are_filled_for_others_and_fail_closed_for_the_erased_subject_alone():
    gate = ErasableGate()
    for subject in ("s", "other", "later"):
        for amount in (1, 2):
            gate.decide(f"{subject}{amount}", subject=subject, arguments={"amount": amount, "note": f"{subject}-note"})
    gate.erase()
    assert gate.change_policy(policy(HISTORY, limits=[OWN], rules=[TWICE])) == 0
    gate.erase("later")
    assert "later-note" not in gate.readable()
    codes = [{each.id: each.code for each in gate.decide("x", 1, subject=name).findings} for name in ("s", "other")]
    assert codes == [{"twice": "rule_error", "daily": "rule_error"}, {"twice": "rule", "daily": "limit"}]
    assert said(gate.decide("y", subject="new")) == ("execute", "approved")
    await replayed(gate.opened())
    assert gate.change_policy(policy(limits=[OWN | {"id": "shared", "scope": "all"}])) == 4


async def test_the_budget_and_turns_that_an_erased_subject_took_replay_for_the_others():
    gate = ErasableGate(policy({"budget": {"window": "1h", "max_cost": 0.3}}))
    gate.apply(Event.of(Capacity(reviews=1)))
    gate.propose("mine")
    assert gate.propose("theirs", subject="other") is None and "theirs" not in gate.reviews
    gate.hear("mine", cost=0.2), gate.hear("mine", cost=0.2), gate.hear("theirs", cost=0.05)
    gate.propose("last", 5, subject="other")
    gate.hear("last", cost=0.1)
    assert said(gate.propose("over", 6, subject="other")) == ("escalate", "budget")
    gate.erase()
    assert (await replayed(gate.opened())).erased == 3


async def test_the_time_that_the_critic_last_answered_an_erased_subject_replays_for_the_others():
    gate = ErasableGate(subject_reviews=1)
    gate.propose("mine"), gate.propose("first", subject="other"), gate.propose("second", 5, subject="other")
    gate.wait(9000)
    gate.hear("mine")
    gate.wait(2000)
    assert "second" in gate.reviews
    gate.erase()
    await replayed(gate.opened())


async def test_a_trail_that_was_plain_at_first_verifies_and_replays_after_an_erasure():
    gate = ErasableGate(policy(HISTORY), erasable=False)
    gate.decide("done", arguments={"amount": 1, "note": SECRET})
    gate.decide("open", 2, answer("reject", 0.99, "wrong"))
    gate.propose("reviewing", 3)
    assert gate.request_erasure("s", 1, "early").refusal == "invalid"
    gate.settings = gate.settings.model_copy(update={"erasable": True})
    gate.restart()
    gate.erase()
    gate.decide("theirs", subject="other")
    gate.change_policy(policy({"history": {"window": "2h"}}))
    assert not any(SECRET.encode() in value for value in sealed.open_rows(gate.keys, gate.sealed).values())
    gate.wait(30 * DAY)
    assert await faults_in(gate.opened()) == set()
    await replayed(gate.opened())


def test_an_agent_cannot_make_a_plain_value_pass_for_a_sealed_one():
    gate = ErasableGate(policy(HISTORY | {"sample": 1}), erasable=False, sample_key="k")
    for id, text in (("done", None), ("open", answer("reject", 0.99, {"id": "wrong", "claim": '{"sealed":"x"}'}))):
        gate.decide(id, text=text, agent="bot", arguments={"sealed": id, "more": [1, {"sealed": "x"}]})
    assert sum(sealed.MARK in value for value in gate.sealed.values()) == 3
    assert not any(sealed.is_sealed(key, value) for key, value in gate.sealed.items())


def test_a_stale_request_cannot_pass_for_an_erasure_of_what_came_after_it():
    gate = ErasableGate()
    assert [gate.request_erasure("s", 1, "first").status for _ in range(2)] == ["applied"] * 2
    gate.decide("since")
    assert gate.request_erasure("s", 1, "second").refusal == "changed"
    assert gate.request_erasure("s", 2, "second").status == "applied"


async def test_any_change_to_an_opened_or_an_erased_record_shows():
    gate = ErasableGate()
    gate.decide("a", 98), gate.decide("b", 98, subject="other")
    gate.erase()
    for index, old, new in (
        (3, b'"amount":98', b'"amount":99'),
        (3, b'"unsealed":"', b'"unsealed":"!'),
        (2, b"execute", b"expired"),
    ):
        records = gate.opened()
        assert old in records[index]
        records[index] = records[index].replace(old, new)
        assert await faults_in(records) == {"changed"}


async def test_an_export_cannot_put_the_clear_fields_in_place_of_the_opened_ones():
    gate = ErasableGate()
    gate.decide("a")
    *records, last = gate.opened()
    proof = json.loads(last)["unsealed"].encode()
    secret, clear = base64.b64decode(proof)[:40], base64.b64decode(proof)[40:]
    forged = last.replace(proof + b'"', base64.b64encode(secret) + b'"' + clear)
    assert json.loads(forged)["verdict"]["digest"] == ""
    assert await faults_in([*records, forged]) == {"changed"}


async def test_a_record_that_is_sealed_again_to_hide_it_does_not_pass_for_an_erased_one():
    gate = ErasableGate()
    gate.decide("a"), gate.decide("b", subject="other")
    gate.erase()
    gate.propose("a"), gate.decide("back")
    records = gate.opened()
    assert (await verify(source(records))).caveats == []
    for at in 3, -1:  # Another subject's, and one from after the erased subject came back.
        records[at] = sealed.as_stored(records[at])
    [caveat] = (await verify(source(records))).caveats
    assert "still sealed: 2." in caveat


class SealingPartition(cluster.Partition):
    def start(self):
        self.settings = self.settings.model_copy(update={"erasable": True})
        super().start()

    def commit(self):
        self.driver.sweep(self.world.now)
        store(self.stored, self.driver.core.changes(), self.settings)
        for step in self.steps:
            assert not step.error
            self.audit.append(self.trail.append(step, Sealer(self.world.keys, Core()).record))
            self.world.committed(step)
        self.steps, self.committed = [], self.position


class ErasingCluster(cluster.Cluster):
    """Its checks of verdicts are those of the other simulations. Here only the trail matters."""

    keys = KeyTree()

    def committed(self, step):
        for request in step.places:
            self.partitions[request.partition].log.append(Event.of(request))
        if step.grant:
            self._home(step.grant.subject).log.append(Event.of(step.grant))
        if step.verdict and not step.verdict.repeat:
            self.verdicts[key := (step.verdict.subject, step.verdict.id)] = step.verdict
            if step.verdict.outcome == "execute":
                assert self.executed.setdefault(key, (step.verdict, {}))[0] is step.verdict

    def change_ledger(self):
        super().change_ledger()
        if self.chance(0.3):
            order = Erasure(request_id="e", erase=True, subject="s0", by="dpo", generation=1)
            self.partitions[0].log += [Event.of(order)] * 3

    def _check_no_place_has_leaked(self, some_cases_are_open):
        pass

    def _check_the_end(self):
        pass


@pytest.mark.parametrize("seed", seeds(6))
async def test_whichever_subjects_are_erased_the_others_replay_exactly(seed, monkeypatch):
    monkeypatch.setattr(cluster, "Partition", SealingPartition)
    world = ErasingCluster(seed)
    world.run(700, policy_changes=6 * (seed % 2))
    keys = world.keys
    for subject in ("s0", *random.Random(seed).sample([f"s{number}" for number in range(1, 9)], 3)):
        keys = keys.without(keys.leaf(subject, 0))
    result = await replayed([opened(keys, record) for each in world.partitions for record in each.audit])
    assert 0 < result.erased < result.records


def test_a_failed_result_with_the_empty_digest_of_an_erased_id_frees_no_place():
    gate = ErasableGate(policy(limits=[OWN | {"max_count": 1}]))
    gate.decide("a")
    gate.erase()
    assert gate.report("failed", detail=SECRET).verdict is None
    assert said(gate.decide("b")) == ("escalate", "limit") and SECRET not in gate.readable()


@pytest.mark.parametrize("age", [0, 40 * DAY])
def test_a_draw_that_was_read_before_an_erasure_does_not_bring_the_proposal_back(age):
    gate = ErasableGate()
    proposal = {"id": "a", "subject": "s", "action": "refund", "arguments": {"amount": 1, "note": SECRET}}
    verdict = json.loads(wire.dumps(gate.decide(**proposal))) | {"proposal": proposal}
    gate.wait(age)
    gate.erase()
    draw = {"id": "d", "since": "2020-01-01T00:00:00Z", "until": "2030-01-01T00:00:00Z", "size": 1}
    request = {"request_id": "d", "decision": "draw", "subject": "s", "id": "a", "by": "ann", "draw": draw}
    assert gate.send("resolutions", request | {"verdict": verdict}).notice.refusal == "changed"
    assert SECRET not in gate.readable()


async def test_a_malformed_record_under_an_erased_id_escalates_without_its_text():
    gate = ErasableGate()
    gate.decide("a")
    gate.erase()
    verdict = gate.propose("a", metadata={"m": SECRET}, **{SECRET: 1})
    gate.resolve("reject", verdict.id)
    assert said(verdict) == ("escalate", "malformed") and SECRET not in gate.readable()
    await replayed(gate.opened())


def test_a_copy_of_an_order_to_erase_leaves_alone_a_subject_who_has_come_back():
    gate = ErasableGate()
    gate.erase()
    gate.propose("back")
    assert gate.request_erasure("s", 1, "e0").status == "applied"
    assert gate.hear("back").outcome == "execute"


async def test_a_copy_of_a_pause_does_not_bring_its_note_back():
    gate = ErasableGate()
    gate.brake("pause", subject="s", note=SECRET, request_id="p")
    gate.erase()
    assert gate.brake("pause", subject="s", note=SECRET, request_id="p").status == "applied"
    assert SECRET not in gate.readable()
    await replayed(gate.opened())


def test_an_erased_action_that_the_new_policy_drops_does_not_hold_up_a_new_history():
    plain = {"criticality": "low", "critic": "none"}
    gate = ErasableGate(policy({"actions": {"refund": plain, "mail": plain}}))
    gate.propose("a", action="mail")
    gate.erase()
    assert gate.change_policy(policy(HISTORY | {"actions": {"refund": plain}})) == 0


def test_pauses_are_kept_only_while_they_fit_their_record_sealed():
    gate = ErasableGate(max_bytes=8000)
    assert [gate.brake("pause", subject=str(number)).status for number in range(50)][-1] == "refused"
    assert len(gate.sealed[b"m/gate"]) < 9000
    gate = ErasableGate(erasable=False, max_bytes=8000)
    assert {gate.brake("pause", subject=str(number)).status for number in range(50)} == {"applied"}
    gate.settings = gate.settings.model_copy(update={"erasable": True})
    with pytest.raises(Incompatible, match="too many pauses"):
        gate.restart()


async def test_an_erased_approval_that_nobody_collected_holds_a_shared_place_for_one_window_only():
    gate = ErasableGate(policy(critic="none", executed_by="caller", limits=[OWN | {"scope": "all", "max_count": 1}]))
    gate.propose("a", caller="a" * 16, peek=True)
    gate.erase()
    gate.wait(60 * MINUTE)
    assert gate.propose("b", subject="other").outcome == "execute"
    await replayed(gate.opened())
