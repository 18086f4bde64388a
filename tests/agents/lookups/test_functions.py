"""Look-ups through Python functions."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from collections import namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from http import HTTPStatus
from uuid import UUID

import pytest
import typer

from secondpass.agents.lookups import Services
from secondpass.ops.commands.service_options import service_options
from secondpass.schemas import wire
from tests.agents.lookups.conftest import request


async def ask(function, **fields):
    async with Services({"ledger": function}) as services:
        return await services.look_up(request(**fields))


async def echo(path):
    return path


@dataclass
class Line:
    price: Decimal


@pytest.mark.parametrize("function", [str, lambda path: path, echo, partial(echo), lambda path: echo(path)])
async def test_a_function_of_any_kind_gets_the_path_as_encoded(function):
    assert (await ask(function, path="/a%2Fb?c=d")).value == "/a%2Fb?c=d"


@pytest.mark.parametrize(("value", "status"), [(None, "absent"), (False, "found"), (0, "found"), ([], "found")])
async def test_only_none_is_a_404(value, status):
    assert (await ask(lambda path: value)).status == status


@pytest.mark.parametrize(
    ("value", "json"),
    [
        ([Decimal("1200.00"), Decimal("0.10"), Decimal(2**63 + 1)], "[1200,0.1,9223372036854775809]"),
        ((date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC)), '["2026-01-02","2026-01-02T03:00:00+00:00"]'),
        (datetime.fromisoformat("2026-01-02 03:00"), '"2026-01-02T03:00:00"'),
        ([timedelta(hours=1), timedelta(0), timedelta(milliseconds=1500)], '["3600s","0s","1.5s"]'),
        ({7: UUID(int=1)}, '{"7":"00000000-0000-0000-0000-000000000001"}'),
        (namedtuple("Row", "lines status")([Line(Decimal(3))], HTTPStatus.OK), '{"lines":[{"price":3}],"status":200}'),
        ({"b", "a"}, '["a","b"]'),
    ],
)
async def test_what_a_database_returns_becomes_json_to_compute_with(value, json):
    assert wire.dumps((await ask(lambda path: value)).value).decode() == json


async def test_a_row_of_sqlite_is_a_record():
    def find(path):
        with closing(sqlite3.connect(":memory:")) as database:
            database.row_factory = sqlite3.Row
            return database.execute("SELECT ? AS path", [path]).fetchone()

    assert (await ask(find)).value == {"path": "/invoices/1"}


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"total": float("nan")}, "not finite"),
        (Decimal("NaN"), "not finite"),
        (Decimal(10**30), "64 bits"),
        (b"{}", "type bytes"),
        ("\ud800", "not valid Unicode"),
        ({1: "a", "1": "b"}, "two fields of one name"),
        ("x" * 200_000, "larger than 100000 bytes"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_value_with_no_faithful_json_is_a_failure(value, cause):
    assert cause in (await ask(lambda path: value)).error


@pytest.mark.parametrize("kind", [OSError, TimeoutError, SystemExit, StopIteration, asyncio.CancelledError])
@pytest.mark.parametrize("blocking", [True, False])
async def test_an_exception_is_named_by_its_line_and_never_by_its_text(kind, blocking):
    def fail(path):
        raise kind("postgresql://gate:hunter2@books")

    async def fail_later(path):
        fail(path)

    async with Services({"ledger": fail if blocking else fail_later}) as services:
        fault = (await services.probe(seconds=30))["ledger"]
    assert "the function raised" in fault and "hunter2" not in fault


async def test_an_exception_is_retried():
    results = iter([0, 0, 1])
    assert (await ask(lambda path: 1 / next(results))).value == 1


async def test_hung_calls_keep_their_threads_and_take_none_from_another_service(monkeypatch):
    monkeypatch.setenv("SECONDPASS_SERVICE_LEDGER_CONCURRENCY", "2")
    release, threads, entered = threading.Event(), [], threading.Semaphore(0)

    def hang(path):
        threads.append(threading.current_thread())
        entered.release()
        return release.wait(60)

    async with Services({"ledger": hang, "other": str}) as services:
        abandoned = [asyncio.create_task(services.look_up(request())) for _ in range(2)]
        for _ in abandoned:
            await asyncio.to_thread(entered.acquire, timeout=60)
        for task in abandoned:
            task.cancel()
        await asyncio.wait(abandoned)
        assert "no answer in time" in (await services.look_up(request(seconds=0.3))).error
        assert (await services.look_up(request(service="other"))).status == "found"
        assert len(threads) == 2
        release.set()
        answers = await asyncio.gather(*(services.look_up(request()) for _ in range(10)))
    assert all(answer.value for answer in answers) and len(set(threads)) == 2


def test_a_hung_function_does_not_keep_the_process_alive():
    program = """
import asyncio, threading
from secondpass.agents.lookups import Services
print(asyncio.run(Services({"a": lambda path: threading.Event().wait()}).probe(seconds=0.1)))
"""
    assert b"no answer" in subprocess.check_output([sys.executable, "-P", "-c", program], timeout=60)


async def test_the_flag_finds_a_module_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "my_books.py").write_text("def find(path): return [path]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    async with service_options(["ledger=my_books:find"]) as services:
        assert (await services.look_up(request("/a"))).value == ["/a"]
        assert "--service other=URL" in (await services.look_up(request(service="other"))).error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["https://127.0.0.1/?key=hunter2"], "NAME=TARGET"),
        (["ledger="], "NAME=TARGET"),
        (["ledger=os.path:basename", "ledger=os.path:dirname"], "twice"),
        (["ledger=no_such_module:find"], "No module named"),
        (["ledger=os:nothing"], "no attribute"),
        (["ledger=os:sep"], "a function of one argument"),
        (["ledger=os.path:samefile"], "a function of one argument"),
    ],
)
def test_a_bad_flag_names_its_cause(flags, cause, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(typer.BadParameter, match=cause) as refusal:
        service_options(flags)
    assert "hunter2" not in str(refusal.value)
