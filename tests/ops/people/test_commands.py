import json
import re
import shlex

from tests.ops.people.office import judge, run_here, unique
from tests.support.kafka import create_topics
from tests.support.processes import run_cli, wait_for


def lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def decide(office, command, verdict, *flags, by="ann"):
    seen = ["--subject", verdict["subject"], "--id", verdict["id"], "--digest", verdict["digest"]]
    return office.cli("queue", command, *seen, "--by", by, *flags)


def test_an_approval_takes_effect_once_and_the_loser_is_told_who_won(office):
    verdict = office.propose()
    [listed] = lines(office.cli("queue", "list", "--json", "--subject", verdict["subject"]))
    assert listed.pop("proposal")["arguments"] == {"amount": 980}
    assert listed == verdict
    assert decide(office, "approve", verdict | {"digest": "other"}).returncode == 1
    assert decide(office, "approve", verdict, "--unjustified", "--note", "It was the watch.").returncode == 0
    late = decide(office, "reject", verdict, by="bob")
    assert (late.returncode, "decided by ann" in late.stderr) == (1, True)
    [executed] = office.about("execute", verdict)
    assert (executed["reason"], executed["by"], executed["detail"]) == ("human", ["ann"], "It was the watch.")
    assert office.resolutions(verdict)[1]["justified"] is False


def test_an_edit_that_trips_a_rule_prints_the_finding_and_is_no_success(office):
    verdict = office.propose(subject="\x1b[2J" + unique())
    rounded = decide(office, "approve", verdict, "--arguments", '{"amount": 0.1234567890123456789}')
    assert (rounded.returncode, "more digits" in rounded.stderr) == (2, True)
    edited = decide(office, "approve", verdict, "--arguments", '{"amount": 9800}', "--revision", 1)
    assert edited.returncode == 1
    assert "too-much at arguments.amount" in edited.stdout and "(revision 2)" in edited.stdout
    assert "\x1b" not in edited.stdout
    assert office.about("execute", verdict) == []


def test_a_first_of_two_approvals_is_no_success(office):
    verdict = office.propose(5, action="transfer")
    first = decide(office, "approve", verdict, "--json")
    assert (first.returncode, json.loads(first.stdout)["status"]) == (1, "needs_approver")
    assert decide(office, "approve", verdict, by="bob").returncode == 0


def test_what_a_pause_stopped_executes_after_resume_and_review(office):
    agent = unique()
    assert len(lines(office.cli("pause", "--agent", agent, "--json"))) == 2
    [held] = lines(office.cli("pause", "--list", "--json"))
    assert (held["agent"], held["partitions"]) == (agent, 2)
    stopped = [office.propose(98, agent=agent) for _ in range(3)]
    assert {verdict["reason"] for verdict in stopped} == {"paused"}
    assert "Resumed." in office.cli("resume", "--agent", agent).stdout
    sent = office.cli("queue", "review", "--agent", agent, "--by", "ann")
    assert (sent.returncode, sent.stderr) == (0, "Sent 3 of 3 back for review.\n  3 executed.\n")
    for verdict in stopped:
        assert office.wait_for("execute", lambda got, id=verdict["id"]: got["id"] == id)["reason"] == "approved"


def test_sending_back_is_no_success_while_the_model_still_fails(office):
    verdict = office.propose(13)
    sent = office.cli("queue", "review", "--id", verdict["id"], "--by", "ann")
    assert (sent.returncode, "1 still not judged" in sent.stderr) == (1, True)


def test_after_an_outage_that_opened_the_breaker_every_case_is_judged(office):
    agent = unique()
    office.model.fail()
    try:
        wait_for(lambda: any("breaker" in one["detail"].lower() for one in office.propose_many(20, 98, agent=agent)))
    finally:
        office.model.respond(judge)
    sent = office.cli("queue", "review", "--agent", agent, "--by", "ann").stderr
    total, executed = (int(re.search(pattern, sent)[1]) for pattern in (r"Sent (\d+)", r"(\d+) executed"))
    assert executed >= total - 1 >= 19  # The first may come too soon after the last probe.


def test_a_pause_warns_of_a_name_never_seen_and_stops_one_subject(office):
    agent, subject = f"bot-{unique()}", unique()
    office.propose(98, agent=agent, subject=subject)
    misspelt = ["--agent", agent.title(), "--action", "refnud"]
    warned = office.cli("pause", *misspelt).stderr
    assert f"Did you mean '{agent}'?" in warned and "Did you mean 'refund'?" in warned
    assert office.cli("pause", "--subject", subject, "--action", "refund").stderr == ""
    assert [office.propose(98, subject=one)["reason"] for one in (subject, unique())] == ["paused", "approved"]
    office.cli("resume", *misspelt)
    office.cli("resume", "--subject", subject, "--action", "refund")
    assert office.cli("pause", "--list").stderr == "Nothing is paused.\n"


def test_a_preview_prints_the_flags_that_override_what_it_found(office):
    verdict, edit = office.propose(74000), ["--arguments", '{"amount": 740000}']
    printed = office.cli(
        "queue", "preview", "--subject", verdict["subject"], "--id", verdict["id"], "--by", "ann", *edit
    )
    assert printed.stdout.startswith("amount: 74000 -> 740000\nNew: too-much")
    seen = shlex.split(printed.stdout.partition("--note WHY")[2])
    assert decide(office, "approve", verdict, *edit, *seen).returncode == 2
    assert decide(office, "approve", verdict, *edit, *seen, "--note", "Agreed.").returncode == 0


def test_an_action_with_no_result_is_listed_until_it_is_cleared(office):
    verdict = office.propose(action="send_mail", caller="c" * 16)
    assert "collected, with no result" in office.cli("queue", "unfinished").stdout
    office.cli("queue", "clear", "--subject", verdict["subject"], "--id", verdict["id"], "--by", "ann")
    assert verdict["id"] not in [action["id"] for action in lines(office.cli("queue", "unfinished", "--json"))]


def test_a_flagged_execution_is_listed_until_someone_has_looked(office):
    verdict = office.propose(action="note", arguments={"text": "Hm."})
    which = ["--subject", verdict["subject"], "--id", verdict["id"], "--by", "ann"]
    assert verdict["id"] in office.cli("queue", "flagged").stdout
    assert office.cli("queue", "incident", *which, "--note", "Invented.").returncode == 0
    assert office.cli("queue", "clear", *which).returncode == 1
    assert [one["decision"] for one in office.resolutions(verdict)] == ["incident", "clear"]


def test_experience_adds_up_the_partitions(office):
    agent = unique()
    for number in range(6):  # These subjects fall on both partitions.
        office.propose(subject=f"experience-{number}", agent=agent)
    office.propose(6000, agent=agent)
    [record] = lines(office.cli("experience", agent, "--json"))
    assert [(found["id"], found["count"]) for found in record["findings"]] == [("wrong-amount", 6), ("too-much", 1)]
    assert '"wrong-amount" was found 6 times, most recently as "The strap cost 98."' in record["paragraph"]


def test_silence_from_the_gate_is_reported_as_unknown(broker, prefix):
    flags = ["--broker", broker, "--prefix", prefix]
    missing = run_cli("queue", "list", *flags)
    assert (missing.returncode, "Check --prefix" in missing.stderr, "Traceback" in missing.stderr) == (2, True, False)
    create_topics(broker, f"{prefix}.events", f"{prefix}.resolutions")
    for command in (["queue", "approve", "--subject", "s", "--id", "i", "--digest", "d"], ["pause"]):
        result = run_here(*command, "--by", "ann", "--timeout", 0.3, *flags)
        assert (result.returncode, "unknown" in result.stderr) == (2, True)
