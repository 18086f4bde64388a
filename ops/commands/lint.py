"""`secondpass lint`: six signals of a sound policy, and the test cases kept beside it."""

from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from secondpass.ops.commands.options import AsJson, PolicyFile, option
from secondpass.ops.terminal.output import print_json, printable

_TITLES = {
    "timeouts": "timeouts escalate",
    "errors": "errors escalate",
    "patterns": "patterns are enumerated",
    "thresholds": "thresholds depend on criticality",
    "rules": "rules come first",
    "eval": "a recent eval passes",
}
Signal = StrEnum("Signal", list(_TITLES))  # type: ignore[misc]


def lint(
    policy: PolicyFile,
    cases: Annotated[Path | None, option("cases", "Test cases. For P.yaml, defaults to P.cases.yaml.")] = None,
    eval_report: Annotated[Path | None, option("eval-report", "From eval --save. Defaults to P.eval.json.")] = None,
    eval_days: Annotated[int, option("eval-days", "How long an eval counts as recent.", min=1, max=36_500)] = 30,
    waive: Annotated[list[Signal] | None, option("waive", "A signal that may fail. May be repeated.")] = None,
    critic_model: Annotated[str | None, option("critic-model", "To compare with the calibration's.")] = None,
    premium_model: Annotated[str | None, option("premium-model", "To compare with the calibration's.")] = None,
    # Taken so that one set of flags serves every command.
    critic_url: Annotated[str | None, option("critic-url", "Not used.", hidden=True)] = None,
    as_json: AsJson = False,
) -> None:
    """Find a policy's weaknesses, and run its test cases.

    It asks no model and no service. Exits 1 if a signal or a case fails.

    Example: secondpass lint --policy policy.yaml --waive eval
    """
    import asyncio

    from secondpass.agents.rules.rulebook import Rulebook
    from secondpass.ops.evaluation.cases import read_cases, run_case
    from secondpass.ops.evaluation.signals import signals

    rulebook, beside = Rulebook.load(policy), policy.with_suffix(".cases.yaml")
    models = {key: name for key, name in (("model", critic_model), ("premium_model", premium_model)) if name}
    found = signals(rulebook, eval_report or policy.with_suffix(".eval.json"), timedelta(days=eval_days), **models)
    tested = []
    if cases or beside.exists():
        suite = read_cases(cases or beside)
        tested = [(case.name, asyncio.run(run_case(rulebook, suite, case))) for case in suite.cases]
    warnings = rulebook.warnings + [
        f"{action.name} is of high criticality, and all its facts come from the agent's host, so nothing checks them "
        "or keeps them fresh. Give it `lookups`."
        for action in rulebook.actions.values()
        if action.spec.criticality == "high" and action.reads_host_facts and not action.lookups
    ]
    if (made := rulebook.policy.thresholds.calibration) and not critic_model:
        warnings.append(f"The calibration holds only for the model {made.model}. Give --critic-model to check that.")
    waived = {str(signal) for signal in waive or ()}
    failed = [(name, faults) for name, faults in tested if faults]
    passed = not failed and all(name in waived for name, faults in found.items() if faults)
    score = sum(not faults for faults in found.values())
    if as_json:
        graded = {name: {"passed": not f, "waived": name in waived, "faults": f} for name, f in found.items()}
        ran = [{"name": name, "passed": not faults, "faults": faults} for name, faults in tested]
        print_json({"passed": passed, "score": score, "signals": graded, "cases": ran, "warnings": warnings})
    else:
        for name, faults in found.items():
            _print("ok" if not faults else "waived" if name in waived else "FAILED", _TITLES[name], faults)
        for name, faults in failed:
            _print("FAILED", f"case: {name}", faults)
        for warning in warnings:
            _print("warning", warning, [])
        of_cases = f"{len(tested) - len(failed)} of {len(tested)} cases" if tested else f"no cases at {beside}"
        print(printable(f"{score} of {len(found)} signals, {of_cases}."))
    raise typer.Exit(0 if passed else 1)


def _print(mark: str, title: str, faults: list[str]) -> None:
    for line in (f"{mark:8}{title}", *(f"{'':10}{fault}" for fault in faults)):
        print(printable(line))
