"""Pays approved refunds into SQLite, each once, however often it is killed.

python examples/executor/pay_refunds.py refunds.db
"""

import argparse
import logging
import sqlite3
from contextlib import closing
from decimal import Decimal

from secondpass import Approved, Executor, NothingHappened

options = argparse.ArgumentParser(description="Pays approved refunds into SQLite.")
options.add_argument("database")
options.add_argument("--broker", default="127.0.0.1:9092")
options.add_argument("--prefix", default="secondpass")
options.add_argument("--session-timeout", type=float, default=10, help="seconds until a killed process is replaced")
flags = options.parse_args()


def pay(refund: Approved) -> str:
    cents = Decimal(str(refund.arguments["amount"])) * 100
    if cents != int(cents):
        raise NothingHappened("The amount is not a whole number of cents.")
    # The key and the money move in one transaction: that is what turns "at least once" into "once".
    with closing(sqlite3.connect(flags.database, timeout=30)) as db, db:
        payment = refund.idempotency_key, refund.subject, refund.arguments["order_id"], int(cents)
        is_new = db.execute("INSERT INTO payments VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", payment).rowcount
        if is_new:
            credit = "INSERT INTO balances VALUES (?, ?) ON CONFLICT DO UPDATE SET cents = cents + excluded.cents"
            db.execute(credit, (refund.subject, int(cents)))
    logging.info("%s %r", "paid" if is_new else "had already paid", refund.proposal.id)
    return f"Paid {cents / 100:.2f}."


with closing(sqlite3.connect(flags.database)) as setup:
    setup.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE IF NOT EXISTS payments (key TEXT PRIMARY KEY, customer TEXT, order_id TEXT, cents INTEGER);
        CREATE TABLE IF NOT EXISTS balances (customer TEXT PRIMARY KEY, cents INTEGER);
    """)
logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
logging.getLogger("aiokafka").setLevel(logging.ERROR)
Executor(flags.broker, {"refund": pay}, prefix=flags.prefix, session_timeout=flags.session_timeout).run()
