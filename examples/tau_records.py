"""Look-up services for the retail and airline examples, answered from the records in tau-bench's rows.

    TAU_BENCH=FOLDER PYTHONPATH=examples secondpass check --service shop=tau_records:shop ...

A row holds only what its agent had looked up, as it stood at that moment. What it lacks is taken from other episodes,
from before their first write, since all start from one database. A record that no episode saw counts as absent.
"""

import json
import os
from collections import ChainMap
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

TABLES = ("orders", "products", "reservations", "flights", "flight_status")


class Records:
    def __init__(self, rows: list[dict[str, Any]]) -> None:
        self._own = {row["id"]: _tables(row["facts"]) for row in rows}
        self._untouched: dict[str, dict[str, Any]] = {name: {} for name in (*TABLES, "users")}
        for row in rows:
            if not row["facts"]["prior_writes"]:
                for name, table in self._own[row["id"]].items():
                    self._untouched[name] |= table

    def look_up(self, path: str) -> Any:
        """None stands for a 404."""
        url = urlsplit(path)
        query = dict(parse_qsl(url.query))
        db = {name: ChainMap(own, self._untouched[name]) for name, own in self._own[query["row"]].items()}
        match [unquote(segment) for segment in url.path.split("/")[1:]]:
            case ["flights"]:
                return {key: db["flights"][key] for key in query["keys"].split(",") if key in db["flights"]}
            case ["users", id, "reservations"]:
                return [each for each in db["reservations"].values() if each["user_id"] == id]
            case [table, id]:
                return db[table].get(id)
            case [table, id, _] if id not in db[table]:
                return None
            case [table, id, "customer"]:
                return db["users"].get(db[table][id]["user_id"])
            case ["orders", id, "products"]:
                keys = [item["product_id"] for item in db["orders"][id]["items"]]
                return {key: db["products"][key] for key in keys if key in db["products"]}
            case ["reservations", id, "status"]:
                keys = [f"{flight['flight_number']}@{flight['date']}" for flight in db["reservations"][id]["flights"]]
                return {key: db["flight_status"][key] for key in keys if key in db["flight_status"]}
        raise ValueError(f"no such path: {path}")


def _tables(facts: dict[str, Any]) -> dict[str, dict[str, Any]]:
    users = {facts["user"]["user_id"]: facts["user"]} if facts["user"] else {}
    return {name: facts.get(name, {}) for name in TABLES} | {"users": users}


@cache
def _records(domain: str) -> Records:
    with (Path(os.environ["TAU_BENCH"]) / f"{domain}-dev.jsonl").open(encoding="utf-8") as lines:
        return Records([json.loads(line) for line in lines])


# These never wait, so they are coroutines only to stay off the gate's threads and load the rows once.
async def shop(path: str) -> Any:
    return _records("retail").look_up(path)


async def airline(path: str) -> Any:
    return _records("airline").look_up(path)
