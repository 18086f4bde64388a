from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.ops.people.office import GRANTS, Console, access_file, naming, token, unique
from tests.support.kafka import create_topics
from tests.support.processes import start_cli, wait_for


def session(console, name):
    cookie = console.post("/auth/token", {"token": token(name)}, by=None).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
    return {"Cookie": cookie.partition(";")[0]}


def test_a_second_console_has_the_same_cases_claims_and_sessions_and_a_race_has_one_winner(office, console, tmp_path):
    claimed, *raced = [office.propose() for _ in range(5)]
    assert console.resolve(claimed, "claim").status == 200
    ann, fay = session(console, "ann"), session(console, "fay")
    without_fay = access_file(tmp_path / "access.yaml", {name: GRANTS[name] for name in ("ann", "bob")})
    with office.console("--access", without_fay) as second, ThreadPoolExecutor() as pool:
        assert second.get("/api/case", **naming(claimed)).json["claimed_by"] == "ann"
        assert second.resolve(claimed, "approve", "bob").json["refusal"] == "claimed"
        assert [second.get("/api/me", None, cookie).status for cookie in (ann, fay)] == [200, 401]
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
        console.post("/api/brake", {"brake": "pause"}, "fay"),
        console.post("/api/review", {"queue": "risk"}, "fay"),
        *(console.resolve(theirs, decision, "fay") for decision in ("approve", "reject", "claim", "incident")),
    ]
    assert {answer.status for answer in refused} == {403}
    assert not any("too-much" in answer.text for answer in refused)
    assert console.resolve(theirs, "approve", "fay", rights=["risk"]).status == 400
    assert console.post("/api/resolve", naming(ours) | {"decision": "claim", "by": "ann"}, "fay").status == 400
    assert office.about("execute", theirs) == []


def test_nothing_is_served_without_a_sign_in(console):
    for by, headers in ((None, None), ("nobody", None), (None, {"Cookie": session(console, "ann")["Cookie"] + "x"})):
        paths = ("/api/me", "/api/queues", "/api/cases", "/api/case", "/api/flagged", "/api/subject", "/report")
        assert {console.get(path, by, headers).status for path in paths} == {401}
        paths = ("/api/resolve", "/api/review", "/api/brake")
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


def test_without_a_receipt_there_is_no_success(broker, prefix):
    create_topics(broker, *(f"{prefix}.{name}" for name in ("state", "events", "resolutions")))
    with start_cli("console", "--port", 0, "--broker", broker, "--prefix", prefix, "--timeout", 0.3) as process:
        alone = Console(process.wait_for_line(r"The console is at (http://127.0.0.1:\d+)")[1])
        answer = alone.resolve({"subject": "s", "id": "i", "digest": "d", "revision": 1}, "approve", by=None)
        assert (answer.status, answer.json["status"]) == (504, "unknown")
        assert alone.get("/api/cases", None, {"Host": "other.example"}).status == 421
