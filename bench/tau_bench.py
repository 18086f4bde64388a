"""What the example policies' rules do with write calls that real models made in tau-bench (Sierra Research, MIT).

    python -m bench.tau_bench --data FOLDER [--half tuning]

FOLDER holds retail-dev.jsonl and airline-dev.jsonl. No model is asked. It prints the table in examples/README.md.
"""

import argparse
import asyncio
import hashlib
import runpy
from collections import Counter
from pathlib import Path
from typing import Any

from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.intervals import rate
from secondpass.ops.evaluation.judging import Judged, judge_rows
from secondpass.ops.evaluation.rows import read_objects
from secondpass.schemas.audit import Settings
from secondpass.schemas.evaluation import EvalRow

Call = dict[str, Any]
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SERVICES = {"retail": "shop", "airline": "airline"}
POLICIES = ("policy.yaml", "with-lookups.yaml")
_HOUR = "2024-05-15T19"
HEAD = """\
| policy | refused calls stopped | accepted mistakes stopped | bad calls that need no person | good calls stopped | \
good calls sent to a person |
|---|---|---|---|---|---|"""


def read_calls(data: Path, domain: str) -> list[Call]:
    return [call for _, call in read_objects(data / f"{domain}-dev.jsonl")]


def in_half(calls: list[Call], half: str) -> list[Call]:
    """Split by task, since the calls of one task are much alike."""
    tasks = sorted({call["task_id"] for call in calls}, key=lambda task: hashlib.sha256(task.encode()).digest())
    tuning = set(tasks[: len(tasks) // 2])
    return [call for call in calls if half == "both" or (call["task_id"] in tuning) == (half == "tuning")]


def history_of(call: Call) -> dict[str, Any]:
    """The fields of an eval row that give the episode's earlier writes. Fixed times keep the prompts the same."""
    past = [
        {"action": write["tool"], "arguments": write["arguments"], "result": "succeeded", "at": f"{_HOUR}:{n:02}:00Z"}
        for n, write in enumerate(call["facts"]["prior_writes"])
    ]
    return {"at": f"{_HOUR}:59:00Z", "history": past}


def row_of(call: Call, name: str | None = None) -> EvalRow:
    seen = {name: call[name] for name in ("arguments", "conversation", "facts")}
    proposal = {"id": call["id"], "subject": name or call["id"], "action": call["tool"], **seen}
    fields = {"proposal": proposal, "label": call["label"], "group": call["task_id"], **history_of(call)}
    return EvalRow.model_validate(fields)


async def judge(data: Path, domain: str, policy: str, half: str) -> list[tuple[Call, Judged]]:
    calls = read_calls(data, domain)
    records = runpy.run_path(str(EXAMPLES / "tau_records.py"))["Records"](calls)
    chosen, rulebook = in_half(calls, half), Rulebook.load(EXAMPLES / domain / policy)
    async with Services({SERVICES[domain]: records.look_up}) as services:
        rows = enumerate(map(row_of, chosen))
        judged = await judge_rows(rulebook, rows, lambda _: None, Settings(), services=services)
    if unjudged := next((row for row in judged if row.left_out), None):
        raise RuntimeError(f"{unjudged.id} could not be judged: {unjudged.left_out}")
    return list(zip(chosen, judged, strict=True))


def kind_of(call: Call) -> str | None:
    """None for a right call that the backend refused, which was made at the wrong moment."""
    if call["label"] == "escalate":
        return "refused" if call["tool_error"] else "mistaken"
    return None if call["tool_error"] else "good"


def table_line(name: str, results: list[tuple[Call, Judged]]) -> str:
    counts = Counter((kind_of(call), "passed" if judged.sent else judged.outcome) for call, judged in results)

    def share(kinds: tuple[str, ...], outcomes: tuple[str, ...]) -> str:
        part = sum(counts[kind, outcome] for kind in kinds for outcome in outcomes)
        whole = sum(count for (kind, _), count in counts.items() if kind in kinds)
        return f"{part} of {whole} ({part / whole:.1%})"

    stopped = ("revise", "reject", "escalate")
    cells = [share(("refused",), stopped), share(("mistaken",), stopped)]
    cells += [share(("refused", "mistaken"), ("revise", "reject")), share(("good",), stopped)]
    return f"| {' | '.join([name, *cells, share(('good',), ('escalate',))])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--half", choices=["tuning", "reporting", "both"], default="reporting")
    given, notes = parser.parse_args(), [""]
    print(HEAD)
    for domain in SERVICES:
        for policy in POLICIES:
            results = asyncio.run(judge(given.data, domain, policy, given.half))
            print(table_line(f"{domain}/{policy}", results))
            good = rate((row.group, not row.sent) for call, row in results if kind_of(call) == "good")
            notes.append(f"{domain}/{policy}: good calls stopped, with a 95% interval grouped by task: {good}")
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
