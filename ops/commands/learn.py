"""`secondpass learn`: a graded draft of a policy change, from what people said of past actions."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.eval import Concurrency
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, PolicyFile, option, seconds
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.commands.trail_options import FromFile, Since, Until
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, printable, remark, warn


@with_options(cluster=cluster_options, critic=critic_options, services=service_options)
def learn(
    policy: PolicyFile,
    cluster: Cluster,
    critic: CriticSettings,
    services: Services,
    file: FromFile = None,
    since: Since = None,
    until: Until = None,
    rows: Annotated[Path | None, option("rows", "More labelled rows to grade on, as for eval.")] = None,
    max_drafts: Annotated[int, option("max-drafts", "How many groups of rows get a draft.", min=1)] = 10,
    draft_timeout: Annotated[str, option("draft-timeout", "How long one draft may take.", metavar="TIME")] = "2m",
    record: Annotated[Path | None, option("record", "Keeps the critic's answers for the next run.")] = None,
    concurrency: Concurrency = 16,
    as_json: AsJson = False,
) -> None:
    """Draft a policy change from incidents and reviewers' decisions.

    It prints a diff, graded on rows that the drafting never saw, and applies nothing. The period defaults to seven
    days. The premium model drafts, or else the critic's. Exits 1 if the draft fails its grading.

    Example: secondpass learn --policy policy.yaml --since 7d > change.diff
    """
    import asyncio

    from pydantic import ValidationError

    from secondpass.ops.audit.eval_rows import Row, eval_rows
    from secondpass.ops.audit.source import Source, on_trail
    from secondpass.ops.evaluation.grader import grading
    from secondpass.ops.evaluation.rows import open_rows, unused_fields
    from secondpass.ops.learning import review
    from secondpass.ops.learning.drafting import PolicyText, asking
    from secondpass.schemas import wire
    from secondpass.schemas.base import explain
    from secondpass.schemas.evaluation import EvalRow

    if not critic.standard:
        raise Failure("learn needs a model; give --critic-url and --critic-model")
    drafter = (critic.premium, "premium") if critic.premium else (critic.standard, "critic")
    timeout, current = seconds(draft_timeout, "--draft-timeout"), PolicyText.parse(policy, review.read_text(policy))
    warn(current.rulebook.warnings)
    start = since or (until or datetime.now(UTC)) - timedelta(days=7)
    if until and until <= start:
        raise Failure("--until must be later than --since")
    given: list[EvalRow] = []
    if rows:
        with open_rows(rows, current.rulebook.policy) as source:
            given = [row for _, row in source]

    async def read(trail: Source) -> list[Row]:
        found = await eval_rows(trail)
        warn(trail.caveats())
        return found

    labelled: list[review.Labelled] = []
    for found in on_trail(file or cluster, read):
        at = found.get("decided_at")
        within = at is not None and start <= at and (until is None or at < until)
        try:
            row = EvalRow.model_validate(wire.loads(wire.dumps(found)), context=unused_fields(current.rulebook.policy))
            labelled.append((row, found["note"], found["decision"] if within else None))
        except ValidationError as error:
            warn([f"{found['proposal'].get('id')!r} is left out: {explain(error)}"])
    known = {(row.proposal.subject, row.proposal.id) for row, _, _ in labelled}
    labelled += [(row, "", None) for row in given if (row.proposal.subject, row.proposal.id) not in known]

    async def run() -> review.Outcome:
        async with grading(critic, services, concurrency, record) as grader, asking(*drafter, timeout) as ask:
            return await review.learn(current, policy.with_suffix(".cases.yaml"), labelled, ask, grader, max_drafts)

    outcome = asyncio.run(run())
    if as_json:
        print_json(outcome.model_dump(mode="json"))
    else:
        lines = list(review.summary(outcome))
        # Both `git apply` and `patch` skip what stands before the first file.
        sys.stdout.buffer.write(("".join(f"# {printable(line)}\n" for line in lines) + outcome.diff).encode())
        for line in () if sys.stdout.isatty() else lines:
            remark(line)
    raise typer.Exit(0 if outcome.passed else 1)
