"""Reference policies and real data, which live beside the project. A test that needs an absent file is skipped."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def _present(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is not beside this checkout", allow_module_level=True)
    return path


def contract(name):
    """The path of a reference policy, such as `refunds.yaml`."""
    return _present(f"contract/{name}")


def data(name):
    """The path of a data file, such as `tau-bench/retail-tools.json`."""
    return _present(f"data/{name}")


def tau_rows(domain="retail"):
    """Write calls that models made in Sierra Research's tau-bench, with their labels. The other domain is `airline`."""
    with data(f"tau-bench/{domain}-dev.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def as_proposal(row):
    """What the gate may see of a row. Every other field gives the answer away."""
    return {
        "id": row["id"],
        "subject": row["id"],
        "action": row["tool"],
        "arguments": row["arguments"],
        "conversation": row["conversation"],
        "facts": row["facts"],
    }


def tau_proposals(domain="retail"):
    return [as_proposal(row) for row in tau_rows(domain)]
