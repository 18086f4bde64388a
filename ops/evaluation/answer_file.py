"""Keeps the critic's answers in a file, so that no model is asked the same thing twice."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from secondpass.agents.critic import Critic, CriticSettings
from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.review.answers import Unparseable, read_answer
from secondpass.ops.evaluation.batch import prompt_id
from secondpass.ops.evaluation.rows import read_objects
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.review import Brief, Opinion, Review


class AnswerFile:
    """Answers by a hash of the model, its parameters and the prompt. With no path, they last as long as the run."""

    def __init__(self, path: Path | None, model: Critic, settings: CriticSettings) -> None:
        self._path, self._model, self._settings = path, model, settings
        self._opinions: dict[str, asyncio.Future[Opinion]] = {}
        self._answers: dict[str, str] = {}
        self.calls = 0
        if path:
            try:
                path.open("ab").close()  # Before the model is paid for.
            except OSError as error:
                raise Failure(f"{path}: {error.strerror}; say with --record where to keep the answers") from None
            for line, record in read_objects(path):
                if not all(isinstance(record.get(key), str) for key in ("prompt", "answer")):
                    raise Failure(f"{path}:{line}: not a recorded answer; name another file with --record")
                self._answers.setdefault(record["prompt"], record["answer"])

    def critic(self, trial: int) -> Critic:
        return _Trial(self, trial)

    async def opinion(self, brief: Brief, review: Review, trial: int) -> Opinion:
        model = (self._settings.premium if review.tier == "premium" else None) or self._settings.standard
        # Azure and many proxies choose the model by the URL's path.
        which = model and [model.origin, urlsplit(model.url).path.rstrip("/"), model.model, dict(model.params)]
        key = wire.digest([which, prompt_id(brief, review, trial)])
        if key in self._answers:
            return opinion_on(review, tier=review.tier, status="answered", answer=self._answers[key])
        if key not in self._opinions:
            self._opinions[key] = asyncio.ensure_future(self._ask(key, brief, review))
        opinion = await asyncio.shield(self._opinions[key])
        return opinion_on(review, **opinion.model_dump(include={"tier", "status", "answer", "error"}))

    async def _ask(self, key: str, brief: Brief, review: Review) -> Opinion:
        """A failure stands for this run, so that its passes agree, and the next run asks again."""
        self.calls += 1
        opinion = await self._model.review(brief, review)
        if self._path and opinion.status == "answered" and _is_readable(opinion.answer or ""):
            with self._path.open("ab") as file:
                # The line break comes first, since an editor may have taken the last one away.
                file.write(b"\n" + wire.dumps({"prompt": key, "answer": opinion.answer}))
        return opinion


@dataclass(frozen=True)
class _Trial:
    file: AnswerFile
    trial: int

    async def review(self, brief: Brief, review: Review) -> Opinion:
        return await self.file.opinion(brief, review, self.trial)


def _is_readable(answer: str) -> bool:
    try:
        read_answer(answer)
    except Unparseable:
        return False
    return True
