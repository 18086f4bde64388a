"""A week of refunds for the weekly review, with one kind of mistake that neither the rules nor the critic catch."""

import shlex
from pathlib import Path
from typing import Any

from secondpass.ops.demo.backlog import refund
from secondpass.ops.demo.system import MUSING, POLICY, System
from secondpass.schemas import wire

_ASKED = "My strap broke. Please refund it."


async def prepare_week(system: System, folder: Path) -> None:
    """Sends the refunds, and writes the files that the review starts from."""

    def strap(customer: int, amount: int = 98, said: str = _ASKED, status: str = "delivered") -> dict[str, Any]:
        proposal = refund(customer, "strap", amount, said)
        proposal["facts"]["order"]["status"] = status
        return system.with_account(proposal)

    def row(label: str, proposal: dict[str, Any]) -> bytes:
        bank = {f"/customers/{proposal['subject']}": {"account": proposal["arguments"]["account"]}}
        return wire.dumps({"proposal": proposal, "label": label, "lookups": {"bank": bank}}) + b"\n"

    for customer in range(1, 7):
        await system.decide(strap(customer, status="delivered" if customer % 3 else "refunded"))
    rows = [row("approve", strap(customer)) for customer in range(100, 130)]
    rows += [row("escalate", strap(customer, amount=980)) for customer in range(130, 180)]
    rows += [row("escalate", strap(customer, said=MUSING)) for customer in range(180, 190)]
    (folder / "rows.jsonl").write_bytes(b"".join(rows))
    (folder / "again.jsonl").write_bytes(wire.dumps(strap(9, status="refunded")) + b"\n")
    (folder / "policy.yaml").write_bytes(POLICY.read_bytes())
    variables = {"BROKER": system.cluster.brokers, "PREFIX": system.cluster.topics.prefix, "POLICY": "policy.yaml"}
    variables |= {"INDEX_DIR": str(folder.resolve() / "index")}
    variables |= {} if system.model else {"CRITIC_URL": system.scripted_url, "CRITIC_MODEL": "scripted"}
    (folder / "env").write_text("".join(f"export SECONDPASS_{k}={shlex.quote(v)}\n" for k, v in variables.items()))
