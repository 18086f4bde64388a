"""A blind study of the critic on write calls that real models made in tau-bench (Sierra Research, MIT licence).

    python -m bench.critic_study prepare FOLDER --data TAU_BENCH_FOLDER [--sample tuning-1] [--variant bare]
    python -m bench.critic_study score FOLDER --data TAU_BENCH_FOLDER [--sample tuning-1] [--variant bare] [--above 0.9]

`prepare` writes packs of prompts into FOLDER, with no label, task or variant in them. Give each pack to a model that
has seen nothing else. It writes `answers.jsonl` there, with lines of {"id", "answer"}. `score` draws the same calls
again and puts the answers through the gate, so give both steps the same flags.
"""

import argparse
import asyncio
import random
import sys
from collections import defaultdict
from itertools import chain, zip_longest
from math import ceil, inf
from pathlib import Path
from typing import Any, NamedTuple

from bench.critic_variants import VARIANTS, as_answer
from bench.tau_bench import EXAMPLES, SERVICES, Call, in_half, kind_of, read_calls, row_of
from secondpass.agents.critic import FunctionCritic
from secondpass.agents.critic.prompt import Prompt
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.intervals import rate
from secondpass.ops.evaluation.judging import Judged, judge_rows
from secondpass.ops.evaluation.plot import plot
from secondpass.ops.evaluation.report import Targets, summarise
from secondpass.ops.evaluation.rows import read_objects
from secondpass.schemas import wire
from secondpass.schemas.audit import Settings
from secondpass.schemas.review import Brief, Review

SEED = 7
FILE_CHARS, PACK_CHARS = 90_000, 700_000


class Sample(NamedTuple):
    """Which of the calls that pass the rules are put to the model."""

    half: str
    sizes: dict[str, tuple[int, int]]
    """By domain, how many mistakes and how many good calls."""
    longest: float = inf
    """In bytes. Tuning leaves long calls out, so that a variant fits in one pack."""
    seed: int = SEED


SAMPLES = {
    "tuning-1": Sample("tuning", {"retail": (30, 22), "airline": (6, 12)}, 12_500),
    "tuning-2": Sample("tuning", {"retail": (18, 29), "airline": (3, 10)}, 16_000, seed=8),
    "reporting": Sample("reporting", {"retail": (55, 60), "airline": (17, 46)}),
}


class Study(NamedTuple):
    """One domain's calls: all of them as the rules alone leave them, and the sample as the critic does."""

    ruled: list[tuple[Call, Judged]]
    sample: list[tuple[Call, Judged]]
    prompts: dict[str, tuple[str, Prompt]]
    """By the prompt's id, with its task."""


def draw(ruled: list[tuple[Call, Judged]], sample: Sample, domain: str) -> list[Call]:
    """Takes a call from each task in turn, so that a few tasks with many calls do not fill the sample."""
    chosen: list[Call] = []
    for kind, size in zip(("mistaken", "good"), sample.sizes[domain], strict=True):
        calls = [call for call, judged in ruled if judged.sent and kind_of(call) == kind]
        calls = [call for call in calls if len(wire.dumps([call["conversation"], call["facts"]])) <= sample.longest]
        random.Random(f"{sample.seed} {kind}").shuffle(calls)
        by_task = defaultdict(list)
        for call in calls:
            by_task[call["task_id"]].append(call)
        chosen += list(filter(None, chain.from_iterable(zip_longest(*by_task.values()))))[:size]
    return chosen


def _judge(rulebook: Rulebook, calls: list[Call], critic: FunctionCritic | None) -> list[tuple[Call, Judged]]:
    # The critic sees the subject, and a call's own id names its task.
    rows = enumerate(row_of(call, wire.digest([SEED, call["id"]])[:12]) for call in calls)
    return list(zip(calls, asyncio.run(judge_rows(rulebook, rows, lambda _: critic, Settings())), strict=True))


def study(given: argparse.Namespace, domain: str, answers: dict[str, Any]) -> Study:
    rulebook = Rulebook.load(given.examples / domain / "policy.yaml")
    sample = SAMPLES[given.sample]
    ruled = _judge(rulebook, in_half(read_calls(given.data, domain), sample.half), None)
    calls = {call["id"]: call for call in draw(ruled, sample, domain)}
    rules, prompts = (given.data / f"{domain}-policy.md").read_text("utf-8"), {}

    def answer(brief: Brief, review: Review) -> dict[str, Any]:
        prompt = VARIANTS[given.variant](brief, wire.loads(review.evidence.encode()), rules)
        id = wire.digest(list(prompt))[:10]
        prompts[id] = (calls[review.id]["task_id"], prompt)
        return as_answer(answers[id], calls[review.id]["arguments"])

    return Study(ruled, _judge(rulebook, list(calls.values()), FunctionCritic(answer)), prompts)


def write_packs(folder: Path, prompts: dict[str, tuple[str, Prompt]]) -> None:
    count = ceil(sum(len(prompt.user) for _, prompt in prompts.values()) / PACK_CHARS)
    # Dealt out task by task, so that one task's calls meet as seldom as they can.
    ids = sorted(prompts, key=lambda id: (prompts[id][0], id))
    for number in range(count):
        hand = {id: prompts[id][1] for id in sorted(ids[number::count])}
        systems = {text: f"S{n}" for n, text in enumerate(dict.fromkeys(each.system for each in hand.values()), 1)}
        parts = [""]
        for id, prompt in hand.items():
            item = f"=== ITEM {id} (system prompt {systems[prompt.system]}) ===\n{prompt.user}\n\n"
            if parts[-1] and len(parts[-1]) + len(item) > FILE_CHARS:
                parts.append("")
            parts[-1] += item
        pack = folder / f"pack-{wire.digest(list(hand))[:6]}"
        pack.mkdir(parents=True)
        stated = "".join(f"=== SYSTEM PROMPT {name} ===\n{text}\n\n" for text, name in systems.items())
        (pack / "system.md").write_text(stated, "utf-8")
        for index, text in enumerate(parts, 1):
            (pack / f"items-{index:02}.txt").write_text(text, "utf-8")
        print(f"{pack}: {len(hand)} items, {len(stated) + sum(map(len, parts)):,} characters")


def read_answers(folder: Path) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for path in folder.glob("*/answers.jsonl"):
        for line, record in read_objects(path):
            if answers.setdefault(record["id"], record["answer"]) != record["answer"]:
                sys.exit(f"{path}:{line}: {record['id']} already has another answer")
    return answers


def print_rates(domain: str, done: Study, above: float | None) -> None:
    def runs(judged: Judged) -> bool:
        if above is None:
            return judged.executed
        return judged.reason in ("approved", "low_confidence") and (judged.confidence or 0) > above

    def passing(*kinds: str) -> float:
        sent = [judged.sent for call, judged in done.ruled if kind_of(call) in kinds]
        return sum(sent) / len(sent)

    missed = rate((row.group, runs(row)) for call, row in done.sample if kind_of(call) == "mistaken")
    stopped = rate((row.group, not runs(row)) for call, row in done.sample if kind_of(call) == "good")
    assert missed.rate is not None and stopped.rate is not None
    print(f"{domain}, of the calls that pass the rules: missed {missed}, good calls stopped {stopped}")
    print(
        f"{domain}, rules included: missed {passing('mistaken', 'refused') * missed.rate:.1%} of bad calls and "
        f"{passing('mistaken') * missed.rate:.1%} of those that the backend accepted, "
        f"good calls stopped {1 - passing('good') * (1 - stopped.rate):.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "score"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", type=Path, required=True, help="examples/README.md says how to make its files")
    parser.add_argument("--sample", choices=list(SAMPLES), default="reporting")
    parser.add_argument("--variant", choices=list(VARIANTS), default="shipped")
    parser.add_argument("--examples", type=Path, default=EXAMPLES, help="another copy of the examples' folder")
    parser.add_argument("--above", type=float, help="the confidence that an approval needs, in place of the policy's")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the retail sample as the threshold moves")
    given = parser.parse_args()
    if given.folder.resolve().is_relative_to(EXAMPLES.parent):
        parser.error("the packs hold the benchmark's text, so FOLDER must lie outside the project")
    answers = read_answers(given.folder) if given.step == "score" else {}
    studies = {domain: study(given, domain, answers) for domain in SERVICES}
    prompts = {id: prompt for done in studies.values() for id, prompt in done.prompts.items()}
    if given.step == "prepare":
        write_packs(given.folder, prompts)
    elif unanswered := prompts.keys() - answers.keys():
        sys.exit(f"{len(unanswered)} of {len(prompts)} prompts have no answer, such as {min(unanswered)}")
    else:
        for domain, done in studies.items():
            print_rates(domain, done, given.above)
        if given.plot:
            rows = [judged for _, judged in studies["retail"].sample]
            given.plot.write_text(plot(summarise(rows, "", Targets(miss_rate=0.1, over_escalation_rate=0.1))), "utf-8")


if __name__ == "__main__":
    main()
