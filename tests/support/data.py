"""The reference policies, and real data that is not part of the project."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
HOW_TO_GET_DATA = "give `--data FOLDER`; examples/README.md says how to make its tau-bench/ files"


def contract(name):
    """The path of a policy that every release must load unchanged, such as `refunds.yaml`."""
    return ROOT / "tests" / "contract" / name


def data(name):
    """The path of a file in the data folder, such as `tau-bench/retail-tools.json`. Without it the test is skipped."""
    folder = os.environ.get("SECONDPASS_TEST_DATA")
    if not (folder and (path := Path(folder) / name).exists()):
        pytest.skip(f"needs {name}: {HOW_TO_GET_DATA}", allow_module_level=True)
    return path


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
