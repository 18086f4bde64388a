"""All that a console does, for the test that has a broker with ACLs."""

from tests.ops.people.office import GRANTS, Console, access_file, token
from tests.support.processes import start_cli, wait_for


def approve_through_a_console(folder, env, case, arguments):
    """`env` signs the console in to Kafka. It must need no right that it lacks, and so log no warning."""
    access = access_file(folder / "access.yaml", {"ann": GRANTS["ann"]}, groups=[])
    env = env | {"SECONDPASS_CONSOLE_SECRET": "s" * 32}
    with start_cli("console", "--port", 0, "--access", access, env=env) as process:
        console = Console(process.wait_for_line(r"The console is at (\S+)")[1])
        wait_for(lambda: console.get("/api/subject", subject=case.subject).json["caveat"] is None)
        seen = console.case(which := {"subject": case.subject, "id": case.id})
        cookie = console.post("/auth/token", {"token": token("ann")}, None).headers["Set-Cookie"].partition(";")[0]
        answers = [
            console.post("/api/brake", {"brake": "resume"}),
            console.post("/api/preview", which | {"arguments": arguments}),
            console.resolve(seen, "approve", arguments=arguments),
            console.get("/report"),
            console.post("/auth/logout", {}, None, {"Cookie": cookie}),
        ]
        assert [answer.status for answer in answers] == [200] * 5
        assert console.get("/api/queues").json["gate_is_down"] is False
        assert (process.stop(), len(process.output.splitlines())) == (0, 1), process.output
