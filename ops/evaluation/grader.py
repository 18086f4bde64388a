"""Judges the same rows under several policies, with one answer from the critic for each prompt."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from secondpass.agents.critic import CriticSettings, ModelCritic
from secondpass.agents.lookups import Services
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.answer_file import AnswerFile
from secondpass.ops.evaluation.batch import Answers
from secondpass.ops.evaluation.judging import Judged, judge_rows
from secondpass.ops.terminal.output import progress
from secondpass.schemas.audit import Settings
from secondpass.schemas.evaluation import EvalRow

Numbered = Sequence[tuple[int, EvalRow]]


@dataclass(frozen=True)
class Grader:
    answers: AnswerFile | Answers
    settings: Settings
    services: Services
    concurrency: int

    async def judge(self, rulebook: Rulebook, rows: Numbered, trials: int = 1) -> list[Judged]:
        with progress("Judging", len(rows) * trials) as advance:
            return await judge_rows(
                rulebook,
                rows,
                self.answers.critic,
                self.settings,
                services=self.services,
                trials=trials,
                concurrency=self.concurrency,
                advance=advance,
            )

    @property
    def calls(self) -> int:
        return self.answers.calls if isinstance(self.answers, AnswerFile) else 0


@asynccontextmanager
async def grading(
    critic: CriticSettings, services: Services, concurrency: int, record: Path | None, batch: Answers | None = None
) -> AsyncIterator[Grader]:
    critic = replace(critic, fallback=None)  # Its answers would pass for those of the model that it stood in for.
    settings = Settings(timeout=critic.timeout, premium_timeout=critic.premium_timeout)
    concurrency = min(concurrency, critic.concurrency)
    async with services, ModelCritic(critic) as model:
        answers = batch or AnswerFile(record, model, critic)
        yield Grader(answers, Settings(timeout=3_600_000) if batch else settings, services, concurrency)
