"""`secondpass eval`: how often the gate lets a bad proposal through, and how often it stops a good one."""

import sys
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from secondpass.agents.critic.settings import CriticSettings
from secondpass.agents.lookups import Services
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, PolicyFile, option
from secondpass.ops.commands.service_options import service_options
from secondpass.ops.terminal.failure import Failure
from secondpass.ops.terminal.output import print_json, progress, warn


class BatchFormat(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"


RowsFile = Annotated[Path, typer.Argument(help='Lines of {"proposal": {…}, "label": "approve" or "escalate"}, or -.')]
Trials = Annotated[int, option("trials", "Judge each row this many times.", min=1)]
Concurrency = Annotated[int, option("concurrency", "Rows with the model at once.", min=1, max=10_000)]
Answers = Annotated[list[Path] | None, option("answers", "A batch's results. May be repeated.", panel="Batches")]


def fraction(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise typer.BadParameter(f"{text} is not a fraction from 0 to 1; write 5% as 0.05")
    return value


def _target(name: str, help: str) -> Any:
    return option(name, f"{help} 1 switches it off.", panel="Targets", parser=fraction, metavar="FRACTION")


def _targets(
    max_miss_rate: Annotated[float, _target("max-miss-rate", "Of rows labelled escalate.")] = 0.01,
    max_over_escalation_rate: Annotated[float, _target("max-over-escalation-rate", "Of rows labelled approve.")] = 0.2,
    max_failure_rate: Annotated[float, _target("max-failure-rate", "Of rows sent to the critic.")] = 0.1,
    max_seeded_miss_rate: Annotated[float, _target("max-seeded-miss-rate", "Of seeded errors.")] = 0.01,
) -> dict[str, float]:
    return {
        "miss_rate": max_miss_rate,
        "over_escalation_rate": max_over_escalation_rate,
        "failure_rate": max_failure_rate,
        "seeded_miss_rate": max_seeded_miss_rate,
    }


@with_options(targets=_targets, critic=critic_options, services=service_options)
def eval(
    file: RowsFile,
    policy: PolicyFile,
    targets: dict[str, float],
    critic: CriticSettings,
    services: Services,
    as_json: AsJson = False,
    save: Annotated[Path | None, option("save", "Write the report here, for --baseline and lint.")] = None,
    baseline: Annotated[Path | None, option("baseline", "A saved report. More misses fail.", panel="Targets")] = None,
    plot: Annotated[Path | None, option("plot", "Write an SVG of misses against over-escalation.")] = None,
    trials: Trials = 1,
    seed_errors: Annotated[bool, option("seed-errors", "Also judge bad copies of the good rows.")] = False,
    seed: Annotated[int, option("seed", "Chooses the seeded errors.")] = 0,
    concurrency: Concurrency = 16,
    # No variable: left in a shell, it would have every run exit 0 with nothing graded.
    export: Annotated[
        Path | None, typer.Option(help="Write the prompts here, and ask no model.", rich_help_panel="Batches")
    ] = None,
    batch_format: Annotated[BatchFormat, option("batch-format", "For --export.", panel="Batches")] = BatchFormat.OPENAI,
    batch_model: Annotated[str | None, option("batch-model", "The model to name in --export.", panel="Batches")] = None,
    answers: Answers = None,
) -> None:
    """Measure how often the gate is wrong on labelled proposals.

    Each row is judged alone, with no Kafka. Exits 1 when a target is missed.

    Example: secondpass eval --policy policy.yaml rows.jsonl --critic-url http://localhost:11434/v1
    """
    import asyncio
    import tempfile

    from secondpass.agents.critic import ModelCritic
    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.evaluation import batch, display
    from secondpass.ops.evaluation import plot as plotting
    from secondpass.ops.evaluation.judging import CriticFor, Judged, judge_rows
    from secondpass.ops.evaluation.report import Targets, read_report, summarise
    from secondpass.ops.evaluation.rows import open_rows, require_fixed_times
    from secondpass.schemas.audit import Settings

    if export and (answers or save or plot or baseline):
        raise Failure("--export grades nothing; give --answers, --save, --plot and --baseline to the run that follows")
    _check_outputs([export, save, plot], [file, policy, *(answers or ())])
    rulebook, earlier = Rulebook.load(policy), read_report(baseline) if baseline else None
    warn(rulebook.warnings)
    # In a batch nothing is waited for, so only a busy machine could make a review late.
    timeouts = (3_600_000, None) if export or answers else (critic.timeout, critic.premium_timeout)
    settings = Settings(timeout=timeouts[0], premium_timeout=timeouts[1])

    async def judge(critic_for: CriticFor | None) -> list[Judged]:
        with open_rows(file, rulebook.policy, seed if seed_errors else None) as rows:
            if rulebook.policy.history and (export or answers):
                require_fixed_times(rows)
            with progress("Reading") as advance:
                total = sum(advance() or trials for _ in rows)
            async with services, nullcontext() if critic_for else ModelCritic(critic) as model:
                critic_for, at_once = critic_for or (lambda trial: model), min(concurrency, critic.concurrency)
                with progress("Judging", total) as advance:
                    how: dict[str, Any] = {"services": services, "trials": trials, "advance": advance}
                    return await judge_rows(rulebook, rows, critic_for, settings, concurrency=at_once, **how)

    if export:
        with tempfile.TemporaryFile() as scratch:
            exporter = batch.Export(
                batch_format.value, batch.models_for(batch_model, critic.standard, critic.premium), scratch
            )
            if not any(row.sent for row in asyncio.run(judge(exporter.critic))):
                raise Failure("no row reaches the critic, so there is no prompt to export")
            count = exporter.write(export)
        print(f'{{"prompts": {count}}}' if as_json else f"Wrote {count} prompts. Grade their results with --answers.")
        return

    results = batch.Answers.read(answers) if answers else None
    judged, notes = asyncio.run(judge(results.critic if results else None)), []
    if results and results.unused:
        notes.append(f"{results.unused} answers fit no prompt: the policy, rows or flags differ from the export's.")
    report = summarise(judged, rulebook.policy.digest, Targets(**targets), earlier, notes)
    if seed_errors and not report.seeded.caught.of:
        fault = "No error could be seeded: no good row has an amount or an id that its evidence vouches for."
        report = report.model_copy(update={"passed": False, "missed_targets": [*report.missed_targets, fault]})
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        display.show(report)
    if plot:
        plot.write_text(plotting.plot(report), "utf-8")
    if save and baseline and not report.passed and save.exists() and save.samefile(baseline):
        print("The baseline is left as it was, since this run failed.", file=sys.stderr)
    elif save:
        save.write_text(report.model_dump_json(indent=1) + "\n", "utf-8")
    raise typer.Exit(0 if report.passed else 1)


def _check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    """Before the model is paid for."""
    taken = {path.resolve() for path in inputs}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise Failure(f"{path} is already in use by this run; write to another file")
        if path.is_dir() or not path.parent.is_dir():
            raise Failure(f"{path} must be a file in a folder that exists")
        taken.add(path.resolve())
