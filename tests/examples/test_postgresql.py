"""The function in docs/lookups.md, as it stands there, against a real PostgreSQL."""

import os
import re
import runpy
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from secondpass.agents.lookups import Services
from tests.agents.lookups.conftest import request
from tests.support.checking import finding_ids, jsonl, printed
from tests.support.data import ROOT, contract
from tests.support.processes import run_cli, wait_for

INITDB = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
pytestmark = pytest.mark.skipif(not INITDB and not os.environ.get("CI"), reason="needs PostgreSQL's initdb on the PATH")

BOOKS = """
CREATE TABLE vendors (id text PRIMARY KEY, iban text, blocked boolean);
CREATE TABLE invoices (id text PRIMARY KEY, vendor_id text, total numeric(12, 2), due date, paid boolean);
INSERT INTO vendors VALUES ('acme', 'NL01', false);
INSERT INTO invoices VALUES ('2026/é 1', 'acme', 1200.10, '2026-12-01', false), ('2', 'acme', 50, NULL, true);
"""


@pytest.fixture(scope="module")
def dsn():
    """Of a server of our own, on a socket in its folder."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        subprocess.run([INITDB, "-D", folder, "-U", "gate", "-A", "trust", "-E", "UTF8", "-N"], check=True, **quietly)
        postgres, address = Path(INITDB).resolve().with_name("postgres"), f"host={folder} user=gate dbname=postgres"

        def connected():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(address)

        with subprocess.Popen([postgres, "-D", folder, "-k", folder, "-h", "", "-F"], **quietly) as server:
            try:
                with wait_for(connected) as connection:
                    connection.execute(BOOKS)
                yield address
            finally:
                server.send_signal(signal.SIGINT)


@pytest.fixture
def books(tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/lookups.md").read_text(), re.S)
    (path := tmp_path / "books.py").write_text(code)
    return path


def test_the_documented_function_serves_the_payments_policy(dsn, books):
    def payment(invoice, amount):
        arguments = {"invoice_id": invoice, "iban": "NL01", "amount": amount}
        return {"id": f"{invoice} {amount}", "subject": "acme", "action": "pay_invoice", "arguments": arguments}

    lines = jsonl(payment("2026/é 1", 1200.1), payment("2026/é 1", 1200.11), payment("2", 50), payment("3", 50))
    flags = ["--policy", contract("payments.yaml"), "--rules-only", "--service", "ledger=books:find"]
    result = run_cli("check", *flags, "-", input=lines, env={"BOOKS_DSN": dsn}, cwd=books.parent)
    sound, overpaid, paid, unknown = printed(result)
    assert (sound["outcome"], finding_ids(overpaid), finding_ids(paid)) == ("review", ["overpaid"], ["already-paid"])
    assert unknown["reason"] == "rule_error" and len(result.stderr.splitlines()) == 1


async def test_ids_stay_text_and_a_lost_connection_is_replaced(dsn, books, monkeypatch):
    monkeypatch.setenv("BOOKS_DSN", dsn)
    module = runpy.run_path(str(books))
    async with Services({"ledger": module["find"]}) as services:
        with module["pool"]:
            assert (await services.look_up(request("/invoices/" + quote("' OR ''='")))).status == "absent"
            with psycopg.connect(dsn) as admin:
                others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
                assert admin.execute(f"SELECT pg_terminate_backend(pid) {others}").fetchall()
            answer = await services.look_up(request("/invoices/" + quote("2026/é 1", safe="")))
    assert answer.value == {"vendor_id": "acme", "total": 1200.1, "due": "2026-12-01", "paid": False}
