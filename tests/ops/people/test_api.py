import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from secondpass.ops.audit.summary import ActionSummary
from secondpass.ops.console.access import Reviewer
from secondpass.ops.console.history import may_see
from secondpass.schemas.verdict import Verdict
from tests.ops.people.office import GRANTS, Console, access_file, judge, naming, token, unique
from tests.support.kafka import create_topics
from tests.support.processes import start_cli, wait_for
from tests.support.released import released


def session(console, name):
    cookie = console.post("/auth/token", {"token": token(name)}, by=None).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    return {"Cookie": cookie.partition(";")[0]}


def test_a_second_console_has_the_same_cases_claims_and_sessions_and_a_race_has_one_winner(office, console, tmp_path):
    claimed, *raced = [office.propose() for _ in range(5)]
    assert console.resolve(claimed, "claim").status == 200
    ann, fay, signed_out = session(console, "ann"), session(console, "fay"), session(console, "bob")
    assert console.post("/auth/logout", {}, None, signed_out).status == 200
    without_fay = access_file(tmp_path / "access.yaml", {name: GRANTS[name] for name in ("ann", "bob")})
    with office.console("--access", without_fay) as second, ThreadPoolExecutor() as pool:
        assert second.get("/api/case", **naming(claimed)).json["claimed_by"] == "ann"
        assert second.resolve(claimed, "approve", "bob").json["refusal"] == "claimed"
        assert [second.get("/api/me", None, cookie).status for cookie in (ann, fay, signed_out)] == [200, 401, 401]
        for verdict in raced:
            racers = [pool.submit(at.resolve, verdict, "approve", by) for at, by in ((console, "ann"), (second, "bob"))]
            won, lost = sorted((racer.result() for racer in racers), key=lambda answer: answer.status)
            [executed] = office.about("execute", verdict)
            assert (won.status, lost.status) == (200, 409)
            assert won.json["verdict"]["by"] == lost.json["verdict"]["by"] == executed["by"]


def test_a_request_sent_twice_executes_once(office, console):
    verdict, id = office.propose(), unique()
    assert [console.resolve(verdict, "approve", request_id=id).status for _ in range(2)] == [200, 200]
    assert console.get("/api/case", **naming(verdict)).json["ended"] == {"outcome": "execute", "by": ["ann"]}
    assert len(office.about("execute", verdict)) == 1


def test_rights_bound_what_is_seen_and_what_is_done(office, console):
    subject = unique()
    ours, theirs = office.propose(subject=subject), office.propose(6000, subject=subject)
    console.case(theirs)
    assert [queue["name"] for queue in console.get("/api/queues", "fay").json["queues"]] == ["finance"]
    assert "unused" in [queue["name"] for queue in console.get("/api/queues").json["queues"]]
    assert [case["id"] for case in console.get("/api/cases", "fay", q=subject).json["cases"]] == [ours["id"]]
    assert (len(console.case(ours)["also_open"]), console.case(ours, "fay")["also_open"]) == (1, [])
    refused = [
        console.get("/api/case", "fay", **naming(theirs)),
        console.get("/api/cases", "fay", queue="risk"),
        console.get("/api/flagged", "fay"),
        console.get("/api/subject", "fay", subject=subject),
        console.get("/report", "fay"),
        console.get("/api/unfinished", "fay"),
        console.get("/api/names", "fay", kind="subject"),
        console.post("/api/preview", naming(theirs), "fay"),
        console.post("/api/brake", {"brake": "pause"}, "fay"),
        console.post("/api/review", {"queue": "risk"}, "fay"),
        *(console.resolve(theirs, decision, "fay") for decision in ("approve", "reject", "claim", "incident")),
    ]
    assert {answer.status for answer in refused} == {403}
    assert not any("too-much" in answer.text for answer in refused)
    assert console.resolve(theirs, "approve", "fay", rights=["risk"]).status == 400
    assert console.post("/api/resolve", naming(ours) | {"decision": "claim", "by": "ann"}, "fay").status == 400
    assert office.about("execute", theirs) == []


def test_an_ended_case_is_read_only_with_rights_on_its_queue(office, console):
    subject = unique()
    theirs, by_the_gate = office.propose(6000, subject=subject), office.propose(45, subject=subject)
    assert console.resolve(theirs, "approve", note="A secret.", request_id=theirs["id"]).status == 200
    ours = office.propose(subject=subject)
    wait_for(lambda: len(console.case(ours)["recent"]) == 2)
    assert [past["id"] for past in console.case(ours, "fay")["recent"]] == [by_the_gate["id"]]
    page = console.get("/api/subject", "ivy", subject=subject).json
    assert [past["id"] for past in page["recent"]] == [ours["id"], by_the_gate["id"]]
    assert [case["id"] for case in page["open"]] == [ours["id"]]
    gone = console.get("/api/case", "fay", **naming(theirs)).json
    assert (gone["ended"], gone["history"]) == (None, None)
    for answer in (
        console.resolve(theirs, "reject", "fay"),
        console.resolve(theirs, "reject", "fay", request_id=theirs["id"]),
        console.post("/api/preview", naming(theirs), "fay"),
        console.resolve(theirs, "incident", "ivy"),
    ):
        assert not any(told in answer.text for told in ("secret", "too-much", "by ann")), answer.text
    console.resolve(ours, "reject")
    assert "decided by ann" in console.resolve(ours, "reject", "fay").json["detail"]


def test_a_case_whose_escalation_has_left_the_trail_is_read_only_with_rights_on_all_queues(office, console):
    ended = Verdict.model_validate(console.resolve(office.propose(6000), "reject").json["verdict"])
    action = ActionSummary(subject=ended.subject, id=ended.id, at=ended.decided_at, verdicts=[ended])
    readers = [Reviewer("fay", queues, frozenset()) for queues in (frozenset({"finance"}), None)]
    assert [may_see(reader, action) for reader in readers] == [False, True]


def test_a_preview_says_when_the_edit_needs_rights_that_the_reviewer_lacks(office, console):
    console.case(verdict := office.propose())
    edit = naming(verdict) | {"arguments": {"amount": 6000}}
    previews = [console.post("/api/preview", edit, by).json for by in ("bob", "fay")]
    assert [one["cannot_approve"] for one in previews] == [None, "Approving also needs rights on: risk."]


def test_sending_a_list_back_does_not_undo_a_decision_that_waits_for_the_gate(office, console, request):
    """Sending back one case does: that is a later decision on it."""
    agent = unique()
    rejected, corrected, reconsidered = verdicts = office.propose_many(3, 13, agent=agent)
    for verdict in verdicts:
        console.case(verdict)

    def pending(verdict):
        return [one["decision"] for one in console.case(verdict)["pending"]]

    office.model.approve()
    request.addfinalizer(lambda: office.model.respond(judge))
    with ThreadPoolExecutor(6) as pool:
        office.gate.signal(signal.SIGSTOP)
        try:
            pool.submit(console.resolve, rejected, "reject")
            pool.submit(console.resolve, corrected, "approve", arguments={"amount": 1})
            pool.submit(console.resolve, reconsidered, "reject")
            wait_for(lambda: all(map(pending, verdicts)))
            for verdict in (rejected, corrected):  # Each is a list of one, so that all are sent while the gate is down.
                pool.submit(console.post, "/api/review", {"agent": agent, "subject": verdict["subject"]})
            pool.submit(console.post, "/api/review", naming(reconsidered))
            wait_for(lambda: pending(reconsidered) == ["review"])
            overview = wait_for(lambda: (got := console.get("/api/queues", "fay").json)["gate_is_down"] and got)
            shown = [pending(rejected), pending(corrected), overview["pending"]]
        finally:
            office.gate.signal(signal.SIGCONT)
    for verdict in verdicts:
        office.wait_for("feedback", lambda got, id=verdict["id"]: got["id"] == id and got["outcome"] != "escalate")
    executed = [[one["proposal"]["arguments"]["amount"] for one in office.about("execute", each)] for each in verdicts]
    assert executed == [[], [1], [13]]
    assert shown == [["reject"], ["approve"], 0]


def test_a_case_comes_with_the_proposal_that_it_revises(office, console):
    first = office.propose()
    console.resolve(first, "reject")
    second = office.propose(6000, subject=first["subject"], revises=first["id"])
    [earlier] = wait_for(lambda: console.case(second)["rounds"])
    assert (earlier["id"], earlier["findings"][0]["id"], console.case(second)["recent"]) == (
        first["id"],
        "wrong-amount",
        [],
    )


def test_a_subjects_history_comes_in_pages(office, console):
    subject = unique()
    ids = [office.propose(amount, subject=subject)["id"] for amount in (1, 2, 3)]
    first = wait_for(lambda: (got := console.get("/api/subject", subject=subject, limit=2).json)["before"] and got)
    rest = console.get("/api/subject", subject=subject, limit=2, before=first["before"]).json
    assert ([past["id"] for past in first["recent"] + rest["recent"]], rest["before"]) == (ids[::-1], None)
    assert console.get("/api/subject", subject=subject[:-1].upper()).json["similar"] == [subject]


def test_search_puts_an_exact_subject_or_id_first_takes_a_part_and_counts(office, console):
    name = unique()
    urgent = office.propose(subject=f"{name}-2")
    exact = [office.propose(6000, id=name.upper()), office.propose(6000, subject=name)]
    for verdict in (urgent, *exact):
        console.case(verdict)
    first = console.get("/api/cases", q=name, limit=1).json
    rest = console.get("/api/cases", q=name, after=first["after"]).json
    assert [naming(case) for case in first["cases"] + rest["cases"]] == [naming(one) for one in (*exact, urgent)]
    assert (first["matches"], console.get("/api/cases", q=name[3:-1]).json["matches"]) == (3, 3)


def test_a_new_finding_is_overridden_only_with_its_key_and_a_note(office, console):
    verdict, edit = office.propose(74000), {"arguments": {"amount": 740000}}
    preview = console.post("/api/preview", naming(verdict) | edit).json
    assert ([found["id"] for found in preview["new"]], preview["overrides"]) == (["too-much"], True)
    assert console.resolve(verdict, "approve", seen=preview["seen"], **edit).status == 400
    assert office.about("execute", verdict) == []
    assert console.resolve(verdict, "approve", seen=preview["seen"], note="Agreed.", **edit).status == 200


def test_nothing_is_sent_back_under_a_pause_and_no_clock_restarts(office, console):
    agent = unique()
    paused = console.post("/api/brake", {"brake": "pause", "agent": agent}).json
    assert paused["warnings"][0].startswith(f"The gate has seen no agent named '{agent}'")
    due = console.case(verdict := office.propose(98, agent=agent))["due_at"]
    report = console.post("/api/review", {"agent": agent}).json
    console.post("/api/brake", {"brake": "resume", "agent": agent})
    assert (report["sent"], report["refused"], console.case(verdict)["due_at"]) == (0, {"busy": 1}, due)
    assert report["lines"][0].startswith("1 not sent. It would only be stopped again")


def test_nothing_is_served_without_a_sign_in(console):
    for by, headers in ((None, None), ("nobody", None), (None, {"Cookie": session(console, "ann")["Cookie"] + "x"})):
        paths = ("/api/me", "/api/queues", "/api/cases", "/api/case", "/api/flagged", "/api/subject", "/report")
        paths += ("/api/unfinished", "/api/names")
        assert {console.get(path, by, headers).status for path in paths} == {401}
        paths = ("/api/resolve", "/api/preview", "/api/review", "/api/brake")
        assert {console.post(path, {}, by, headers).status for path in paths} == {401}
    assert console.post("/auth/token", {"token": ""}, by=None).status == 401


def test_only_our_own_page_can_use_a_session(office, console):
    verdict, cookie = office.propose(), session(console, "ann")
    ours = cookie | {"X-CSRF-Token": console.get("/api/me", None, cookie).json["csrf"], "Origin": console.url}
    for headers, status in (
        (cookie, 403),
        (ours | {"X-CSRF-Token": "guess"}, 403),
        (ours | {"Origin": "http://other.example"}, 403),
        (ours | {"Sec-Fetch-Site": "same-site"}, 403),
        (ours | {"Content-Type": "text/plain"}, 415),
        (ours | {"Host": "other.example"}, 421),
    ):
        assert console.resolve(verdict, "approve", None, headers).status == status
    assert office.resolutions(verdict) == []
    assert console.resolve(verdict, "approve", None, ours).status == 200


def test_every_page_has_a_strict_content_policy(console):
    for path, status in (("/", 200), ("/report", 200), ("/api/cases", 200), ("/missing", 404)):
        answer = console.get(path)
        policy = answer.headers["Content-Security-Policy"]
        assert answer.status == status
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize(
    "arguments",
    ['{"amount": 0.1234567890123456789}', '{"amount": 1, "amount": 2}', '{"amount": NaN}', "[]", '{}, "force": true'],
)
def test_an_edit_that_could_be_misread_is_refused(console, arguments):
    unsent = {"subject": "s", "id": "i", "digest": "d", "revision": 1}
    assert console.resolve(unsent, "approve", arguments_json=arguments).status == 400


def test_bad_requests_are_told_what_is_wrong(console):
    answers = [console.post(f"/api/{path}", body) for path in ("resolve", "review", "brake") for body in ("{", "[]")]
    answers += [console.get("/api/cases", **query) for query in ({"limit": 0}, {"after": "x"}, {"qeue": "risk"})]
    answers += [console.get("/api/case"), console.post("/api/brake", {"brake": "pause", "agnet": "bot"})]
    assert {(answer.status, bool(answer.json["error"])) for answer in answers} == {(400, True)}


def test_pages_follow_each_other_most_urgent_first(office, console):
    agent = unique()
    later, sooner = [[office.propose(amount, agent=agent) for _ in range(2)] for amount in (6000, 980)]
    for verdict in (*later, *sooner):
        console.case(verdict)
    first = console.get("/api/cases", agent=agent, limit=3).json
    second = console.get("/api/cases", agent=agent, limit=3, after=first["after"]).json
    assert [case["id"] for case in first["cases"] + second["cases"]] == [one["id"] for one in (*sooner, *later)]
    assert second["after"] is None


def test_a_case_shows_what_the_subjects_recent_actions_were_for(office, console):
    subject = unique()
    office.propose(45, subject=subject)
    verdict = office.propose(subject=subject)
    wait_for(lambda: [past["arguments"] for past in console.case(verdict)["recent"]] == ['{"amount":45}'])


def test_without_a_gate_or_its_newer_topics_nothing_is_called_a_success(broker, prefix, access):
    create_topics(broker, *(f"{prefix}.{name}" for name in ("state", "events", "resolutions")))
    flags = ["--broker", broker, "--prefix", prefix, "--timeout", 0.5, "--access", access]
    with start_cli("console", "--port", 0, *flags) as process:
        alone = Console(process.wait_for_line(r"The console is at (http://127.0.0.1:\d+)")[1])
        wait_for(lambda: alone.get("/api/queues").json["gate_is_down"])
        answer = alone.resolve({"subject": "s", "id": "i", "digest": "d", "revision": 1}, "approve")
        assert (answer.status, answer.json["status"]) == (504, "unknown")
        assert alone.post("/api/brake", {"brake": "pause"}).status == 504
        wait_for(lambda: alone.get("/api/queues").json["pending_pauses"] == ["pause every action"])
        wait_for(lambda: "cannot be read" in alone.get("/api/subject", subject="s").json["caveat"])

        cookie = session(alone, "ann")
        failed = alone.post("/auth/logout", {}, None, cookie)
        assert (failed.status, failed.json["error"][:15], alone.get("/api/me", None, cookie).status) == (
            502,
            "Sign-out failed",
            401,
        )
        assert alone.get("/api/cases", None, {"Host": "other.example"}).status == 421


def test_the_released_console_never_acts_wrongly_on_newer_outcomes_and_state(office, access):
    """It may fail to show a case. It must not execute one that nobody could have seen, nor lift the wrong pause."""
    agent, paused = unique(), unique()
    sign_off, moved = office.payment(agent=agent), office.payment(agent=agent)
    no_answer = office.propose(action="pay", arguments={"iban": "DE01", "amount": 1}, agent=agent)
    office.vendors[blocked := unique()] = {"iban": "DE01", "cap": 1, "blocked": True}
    denied = office.propose(action="pay", subject=blocked, arguments={"iban": "DE01", "amount": 1}, agent=agent)
    assert [one["reason"] for one in (sign_off, no_answer, denied)] == ["sign_off", "lookup_failed", "rule"]
    office.propose(action="send_mail", caller="c" * 16)
    office.cli("pause", "--subject", paused)
    ordinary = office.propose(74000)

    with office.console("--access", access, env={"PYTHONPATH": released()}) as old:
        assert old.get("/api/unfinished").status == 404
        assert [old.get("/api/case", **naming(one)).status for one in (sign_off, no_answer, denied)] == [400, 400, 404]
        assert old.post("/api/review", {"agent": agent}).json["sent"] == 0
        assert old.resolve(denied, "approve").status == 409

        office.vendors[moved["subject"]]["iban"] = "GB99"
        assert old.resolve(moved, "approve").status == 202
        assert old.resolve(ordinary, "approve", arguments={"amount": 740000}).status == 202
        assert old.resolve(old.case(ordinary), "reject").status == 200

        [shown] = old.get("/api/queues").json["pauses"]
        old.post("/api/brake", {"brake": "resume", "action": shown.get("action"), "agent": shown.get("agent")})
    assert office.propose(98, subject=paused)["reason"] == "paused"
    office.cli("resume", "--subject", paused)
    assert [office.about("execute", one) for one in (sign_off, moved, no_answer, denied, ordinary)] == [[]] * 5
