"""`secondpass propose`: a file of proposals to a running gate."""

import sys
from typing import Annotated

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.line_options import JsonOrText, ProposalFile
from secondpass.ops.commands.options import option, seconds
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import progress


@with_options(cluster=cluster_options)
def propose(
    cluster: Cluster,
    file: ProposalFile = "-",
    wait: Annotated[bool, option("wait", "Print each line's verdict, in order.")] = False,
    timeout: Annotated[str, option("timeout", "How long to wait for one line.", of="propose", metavar="TIME")] = "60s",
    as_json: JsonOrText = None,
) -> None:
    """Send a file of proposals to a running gate.

    Each line goes as it is, so the gate judges and audits bad ones too. Exits 0 whatever the verdicts are.

    Example: secondpass propose proposals.jsonl --wait
    """
    import asyncio

    from secondpass.ops.proposals.sender import MAX_LINE_BYTES, Sent, proposer, send_lines
    from secondpass.ops.terminal.lines import Line, stream_lines
    from secondpass.ops.terminal.verdicts import Printer

    longest_wait = seconds(timeout, "--timeout")
    printer = Printer(as_json)
    stored = refused = 0

    def report(line: Line, sent: Sent | str) -> None:
        nonlocal stored, refused
        advance()
        if isinstance(sent, str):
            refused += 1
            print(f"Line {line.number} was not sent: {sent}.", file=sys.stderr)
            return
        stored += 1
        if wait:
            printer.verdict(sent.verdict.result().on_wire() | {"line": line.number})
        elif as_json:
            position = sent.origin.result().position
            printer.json({"line": line.number, "id": sent.id, "subject": sent.subject, "position": position})

    async def run() -> None:
        async with proposer(cluster, wait=wait) as sender:
            await send_lines(sender, stream_lines(file, MAX_LINE_BYTES), longest_wait, report)

    with progress("Proposing", hidden=wait and sys.stdout.isatty()) as advance:
        asyncio.run(run())
    print(printer.summary() if wait else f"Sent {stored:,} to {cluster.topics['proposed']}.", file=sys.stderr)
    if refused:
        raise Failure(f"{refused:,} of {stored + refused:,} lines were not sent")
