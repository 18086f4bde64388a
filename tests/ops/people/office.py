"""A real gate with a stand-in model, and consoles in front of it."""

import http.client
import json
import threading
import uuid
from contextlib import contextmanager
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from typer.testing import CliRunner

from secondpass.ops.commands.app import app
from secondpass.ops.terminal.failure import Failure
from secondpass.testing.mock_model import Reply
from tests.support.kafka import Reader, Writer
from tests.support.model import ModelServer, approval
from tests.support.processes import start_cli, wait_for
from tests.support.service import service

SECRET = "s" * 32
GRANTS = {
    "ann": {"queues": "all", "may": ["incidents", "brake", "report"]},
    "bob": {"queues": "all"},
    "fay": {"queues": ["finance"]},
    "ivy": {"queues": ["finance"], "may": ["incidents"]},
    "max": {"queues": ["finanse"]},
}


def token(name):
    return f"token-of-{name}"


def access_file(path, grants=GRANTS, groups=({"name": "fraud", "queues": ["risk"]},)):
    hashed = {name: sha256(token(name).encode()).hexdigest() for name in grants}
    people = [{"name": name, "token_sha256": hashed[name], **grant} for name, grant in grants.items()]
    path.write_text(json.dumps({"people": people, "groups": groups}))
    return path


def judge(request):
    """Objects to 980, is never sure of a note, and cannot be understood about 13."""
    arguments = request.evidence["arguments"]
    if arguments.get("amount") == 13:
        return Reply("Ask me later.")
    if arguments.get("amount") == 980:
        claim, location = arguments.get("claim", "The strap cost 98."), arguments.get("at", "arguments.amount")
        finding = {"id": "wrong-amount", "severity": "high", "location": location, "claim": claim, "fix": "Refund 98."}
        return {"verdict": "reject", "confidence": 0.9, "findings": [finding]}
    return approval(0.95 if "amount" in arguments else 0.5)


def unique():
    return f"u{uuid.uuid4().hex[:10]}"


def naming(verdict):
    return {"subject": verdict["subject"], "id": verdict["id"]}


def run_here(*arguments):
    """A command in this process, which spares it its imports."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    if isinstance(result.exception, Failure):
        return CompletedProcess(arguments, 2, result.stdout, str(result.exception))
    assert isinstance(result.exception, SystemExit | None), result.exception
    return CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


class _Ledger(BaseHTTPRequestHandler):
    def do_GET(self):
        vendor = self.server.vendors.get(self.path[1:])
        self.send_response(200 if vendor else 403)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(vendor).encode())

    def log_message(self, *_):
        pass


@contextmanager
def open_office(broker):
    prefix = f"test-{unique()}"
    topics = [f"{prefix}.{name}" for name in ("feedback", "execute", "audit")]
    with ModelServer(judge) as model, ThreadingHTTPServer(("127.0.0.1", 0), _Ledger) as ledger:
        threading.Thread(target=ledger.serve_forever, args=(0.05,), daemon=True).start()
        ledger.vendors = {}
        flags = [*model.flags, "--service", f"ledger=http://127.0.0.1:{ledger.server_port}"]
        with (
            service(broker, prefix, Path(__file__).with_name("policy.yaml"), *flags) as gate,
            Writer(broker) as writer,
            Reader(broker, *topics) as reader,
        ):
            yield Office(broker, prefix, gate, model, ledger.vendors, writer, reader)
        ledger.shutdown()


class Office:
    """Tests share one, so each uses subjects and agents of its own."""

    def __init__(self, broker, prefix, gate, model, vendors, writer, reader):
        self.prefix, self.gate, self.model, self._writer, self._reader = prefix, gate, model, writer, reader
        self.vendors = vendors
        """By subject, what the ledger answers. For any other it refuses."""
        self.flags = ["--broker", broker, "--prefix", prefix]

    def propose(self, amount=980, **fields):
        """The verdict."""
        return self.propose_many(1, amount, **fields)[0]

    def propose_many(self, count, amount, **fields):
        usual = {"action": "refund", "arguments": {"amount": amount}}
        proposals = [{"id": unique(), "subject": unique()} | usual | fields for _ in range(count)]
        for proposal in proposals:
            self._writer.send(f"{self.prefix}.proposed", proposal, key=proposal["subject"])
        self._writer.flush()
        ids = [proposal["id"] for proposal in proposals]
        return [self.wait_for("feedback", lambda got, id=id: got.get("proposed_id", got["id"]) == id) for id in ids]

    def wait_for(self, topic, wanted):
        def found(_=None):
            return next(filter(wanted, self._reader.values(f"{self.prefix}.{topic}")), None)

        self._reader.wait_until(found)
        return found()

    def about(self, topic, verdict):
        """Every committed record on the topic about this action."""
        self._reader.read_to_end()
        records = self._reader.values(f"{self.prefix}.{topic}")
        return [record for record in records if record.get("id") == verdict["id"]]

    def resolutions(self, verdict):
        """As the audit has them, without previews."""
        sent = [record["input"] for record in self.about("audit", verdict) if record["event"] == "resolution"]
        return [resolution for resolution in sent if resolution["decision"] != "preview"]

    def payment(self, amount=2000, **fields):
        """A case that waits for a sign-off, on a vendor that the ledger knows."""
        self.vendors[subject := unique()] = {"iban": "DE01", "cap": 5000, "blocked": False}
        return self.propose(action="pay", subject=subject, arguments={"iban": "DE01", "amount": amount}, **fields)

    def cli(self, *arguments):
        return run_here(*arguments, *self.flags)

    @contextmanager
    def console(self, *flags, env=None):
        env = {"SECONDPASS_CONSOLE_SECRET": SECRET} | (env or {})
        with start_cli("console", "--port", 0, *self.flags, *flags, env=env) as process:
            yield Console(process.wait_for_line(r"The console is at (\S+)")[1], process)
            assert process.stop() == 0
            assert "Traceback" not in process.output


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Console(NamedTuple):
    url: str
    process: object = None

    def request(self, method, path, body=None, by="ann", headers=None):
        usual = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token(by)}"} if by else {})
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        try:
            sent = body if body is None or isinstance(body, str) else json.dumps(body)
            connection.request(method, path, sent, usual | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, by="ann", headers=None, **query):
        return self.request("GET", f"{path}?{urlencode(query)}", None, by, headers)

    def post(self, path, body, by="ann", headers=None):
        return self.request("POST", path, body, by, headers)

    def case(self, verdict, by="ann"):
        """Waits until this console has heard of it."""
        return wait_for(lambda: (got := self.get("/api/case", by, **naming(verdict))).status == 200 and got.json)

    def resolve(self, verdict, decision, by="ann", headers=None, **fields):
        seen = {"digest": verdict["digest"], "revision": verdict["revision"]}
        return self.post("/api/resolve", naming(verdict) | seen | {"decision": decision} | fields, by, headers)
