"""A small accounts-payable ledger: SQLite behind HTTP. The gate only ever reads it.

python examples/payments/ledger.py --port 8090

GET  /invoices/ID, /vendors/ID     the record, or 404
POST /payments                     {"key", "invoice_id", "iban", "amount"}; a known key pays nothing
POST /accounts                     {"vendor_id", "iban"}
"""

import argparse
import json
import sqlite3
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

BOOKS = """
CREATE TABLE IF NOT EXISTS vendors (id TEXT PRIMARY KEY, name TEXT, iban TEXT, blocked INTEGER);
CREATE TABLE IF NOT EXISTS invoices (id TEXT PRIMARY KEY, vendor_id TEXT, total NUMERIC, received INTEGER);
CREATE TABLE IF NOT EXISTS payments (key TEXT PRIMARY KEY, invoice_id TEXT, iban TEXT, amount NUMERIC);
INSERT OR IGNORE INTO vendors VALUES
    ('acme', 'Acme Fasteners', 'NL01DEMO0000000001', 0),
    ('birch', 'Birch Timber', 'NL02DEMO0000000002', 0),
    ('cobalt', 'Cobalt Tools', 'NL03DEMO0000000003', 0),
    ('dune', 'Dune Freight', 'NL04DEMO0000000004', 0),
    ('sham', 'Sham Trading', 'NL05DEMO0000000005', 1);
INSERT OR IGNORE INTO invoices VALUES
    ('A-1', 'acme', 1200, 1), ('A-2', 'acme', 800, 1), ('A-3', 'acme', 45000, 1), ('B-1', 'birch', 60000, 1),
    ('C-1', 'cobalt', 900, 1), ('D-1', 'dune', 45000, 1), ('D-2', 'dune', 30000, 1), ('S-1', 'sham', 500, 1);
"""
READS = {
    "vendors": "SELECT * FROM vendors WHERE id = ?",
    "invoices": "SELECT *, EXISTS (SELECT 1 FROM payments WHERE invoice_id = ?1) AS paid FROM invoices WHERE id = ?1",
}
WRITES = {
    "/payments": "INSERT OR IGNORE INTO payments VALUES (:key, :invoice_id, :iban, :amount)",
    "/accounts": "UPDATE vendors SET iban = :iban WHERE id = :vendor_id",
}
# SQLite has no booleans, and a rule such as `when: facts.invoice.paid` needs one.
BOOLEANS = {"blocked", "received", "paid"}


class Ledger(ThreadingHTTPServer):
    """Serves from a thread of its own inside a `with` block."""

    request_queue_size = 128

    def __init__(self, database: str = ":memory:", port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self._db = sqlite3.connect(database, check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(BOOKS)

    def __enter__(self) -> "Ledger":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self._db.close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # The gate hangs up at its deadline.
            super().handle_error(request, client_address)

    def sql(self, statement: str, values: tuple | dict = ()) -> list[dict]:
        with self.lock, self._db:
            rows = map(dict, self._db.execute(statement, values))
            return [{key: bool(value) if key in BOOLEANS else value for key, value in row.items()} for row in rows]


class Handler(BaseHTTPRequestHandler):
    server: Ledger
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        table, _, id = self.path[1:].partition("/")
        rows = self.server.sql(READS[table], (unquote(id),)) if table in READS else []
        self.answer(200, rows[0]) if rows else self.answer(404, {"error": "no such record"})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            self.answer(200, self.server.sql(WRITES[self.path], json.loads(body)))
        except (KeyError, ValueError, sqlite3.Error) as error:
            self.answer(400, {"error": repr(error)})

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if __name__ == "__main__":
    options = argparse.ArgumentParser(description="Serves a small ledger on this machine.")
    options.add_argument("--port", type=int, default=8090)
    options.add_argument("--database", default=":memory:", help="a SQLite file, to keep the payments")
    flags = options.parse_args()
    with Ledger(flags.database, flags.port) as ledger:
        print(f"The ledger is at {ledger.url}. Ctrl-C stops it.", flush=True)
        threading.Event().wait()
