"""`secondpass calibrate`: the most permissive thresholds that keep the miss rate under a target."""

from pathlib import Path
from typing import Annotated

import typer

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.eval import Answers, Concurrency, RowsFile, Trials, fraction
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, PolicyFile, option
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, say, warn


@with_options(critic=critic_options, services=service_options)
def calibrate(
    file: RowsFile,
    policy: PolicyFile,
    critic: CriticSettings,
    services: Services,
    max_miss_rate: Annotated[
        float, option("max-miss-rate", "The target, of rows labelled escalate.", parser=fraction, metavar="FRACTION")
    ] = 0.01,
    floor: Annotated[float, option("floor", "The lowest bar to consider.", min=0, max=0.999)] = 0,
    record: Annotated[
        Path | None, option("record", "Keeps the model's answers. For R.jsonl, defaults to R.recorded.jsonl.")
    ] = None,
    as_json: AsJson = False,
    trials: Trials = 1,
    concurrency: Concurrency = 16,
    answers: Answers = None,
    batch_model: Annotated[str | None, option("batch-model", "The model behind --answers.", panel="Batches")] = None,
) -> None:
    """Find thresholds that keep misses under a target, with 95% confidence.

    It prints them, and changes no policy. Exits 1 if the rows cannot certify the target.

    Example: secondpass calibrate --policy policy.yaml rows.jsonl --max-miss-rate 0.05
    """
    import asyncio

    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.evaluation import batch, calibration
    from secondpass.ops.evaluation.certificate import Models
    from secondpass.ops.evaluation.grader import grading
    from secondpass.ops.evaluation.rows import open_rows, require_fixed_times
    from secondpass.ops.learning.yaml_edit import dump

    if not 1e-6 <= max_miss_rate < 1:
        raise Failure("--max-miss-rate must be at least 0.000001 and below 1: no number of rows certifies a rate of 0")
    rulebook, results = Rulebook.load(policy), batch.Answers.read(answers) if answers else None
    warn(rulebook.warnings)
    models = Models.of(critic)
    if results and (batch_model or not critic.standard):
        models = models._replace(model=batch_model or results.model or models.model, premium_model=None)
    elif not critic.standard and any(action.critic is None for action in rulebook.policy.actions.values()):
        raise Failure("there is no model to calibrate; give --critic-url and --critic-model, or --answers")
    with open_rows(file, rulebook.policy) as source:
        require_fixed_times(source)
        rows = list(source)
    record = record or (file if file.is_file() and file.parent != Path("/dev") else policy).with_suffix(
        ".recorded.jsonl"
    )

    async def run() -> calibration.Result:
        async with grading(critic, services, concurrency, record, results) as grader:
            return await calibration.calibrate(rulebook, rows, grader, models, max_miss_rate, floor, trials)

    result = asyncio.run(run())
    if as_json:
        print_json(result.model_dump(mode="json"))
        raise typer.Exit(0 if result.certified else 1)
    claim = f"a miss rate under {max_miss_rate * 100:g}%, with {result.confidence:.0%} confidence"
    lines = [f"{'Certified' if result.certified else 'Not certified'}: {claim}, on {result.groups} groups of bad rows."]
    if not result.certified:
        lines.append(f"It takes {result.needed} more bad rows, each of a new group and none missed.")
    for name, found in (("Before", result.before), ("After", result.after)):
        lines += [f"{name + ':':8}missed {found.misses}, over-escalated {found.over_escalations}"] if found else []
    for line in (*lines, f"The model was asked {result.model_calls} times.", *result.notes):
        say(f"# {line}")  # As comments, so that all of it can be pasted.
    if result.thresholds:
        print(dump({"thresholds": result.thresholds}))
    raise typer.Exit(0 if result.certified else 1)
