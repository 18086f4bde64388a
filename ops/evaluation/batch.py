"""Prompts out and answers in, as OpenAI's and Anthropic's batch APIs write them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from secondpass.agents.critic import Endpoint
from secondpass.agents.critic.prompt import build_prompt
from secondpass.agents.critic.protocol import opinion_on
from secondpass.agents.critic.providers import BadResponse, Completion, build_request, read_error, read_response
from secondpass.agents.critic.settings import Api
from secondpass.ops.evaluation.rows import read_objects
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas import wire
from secondpass.schemas.base import clip
from secondpass.schemas.review import Brief, ModelTier, Opinion, Review

Models = Mapping[ModelTier, tuple[str, Mapping[str, Any]]]
"""For each tier, the model's name and its further parameters."""


def prompt_id(brief: Brief, review: Review, trial: int) -> str:
    """A hash of the very words asked. It tells nothing of the label, and fits no other prompt."""
    return wire.digest([*build_prompt(brief, review.evidence), review.tier, review.vote, trial])[:24]


def models_for(name: str | None, standard: Endpoint | None, premium: Endpoint | None) -> Models:
    if name:
        chosen = (name, standard.params if standard else {})
        return {"standard": chosen, "premium": chosen}
    if not (standard and standard.model):
        raise Failure("a batch names its model; pass --batch-model")
    dear = premium or standard
    return {"standard": (standard.model, standard.params), "premium": (dear.model or standard.model, dear.params)}


class Export:
    """Collects each distinct request in a scratch file."""

    def __init__(self, api: Api, models: Models, scratch: IO[bytes]) -> None:
        self._api, self._models, self._scratch = api, models, scratch
        self._offsets: dict[str, int] = {}

    def critic(self, trial: int) -> "_Asking":
        return _Asking(self, trial)

    def take(self, id: str, brief: Brief, review: Review) -> dict[str, Any]:
        if id not in self._offsets:
            model, params = self._models[review.tier]
            prompt = build_prompt(brief, review.evidence)
            body = build_request(self._api, model, prompt, may_clarify=brief.may_clarify, params=params)
            openai = {"method": "POST", "url": "/v1/chat/completions", "body": body}
            self._offsets[id] = self._scratch.tell()
            self._scratch.write(wire.dumps({"custom_id": id} | (openai if self._api == "openai" else {"params": body})))
            self._scratch.write(b"\n")
        return {"status": "error", "error": "exported, and not yet answered"}

    def write(self, path: Path) -> int:
        """In the order of the ids, since the order of the rows may give their labels away."""
        with path.open("wb") as file:
            for _, offset in sorted(self._offsets.items()):
                self._scratch.seek(offset)
                file.write(self._scratch.readline())
        return len(self._offsets)


class Answers:
    """A batch's results. A prompt that has none is the critic's failure."""

    def __init__(self, results: Mapping[str, Completion | str]) -> None:
        self._results = results
        self._used: set[str] = set()

    @classmethod
    def read(cls, paths: Iterable[Path]) -> Self:
        results: dict[str, Completion | str] = {}
        for path in paths:
            for line, record in read_objects(path):
                try:
                    id, result = _result(record)
                except (LookupError, TypeError, AttributeError):
                    raise Failure(f"{path}:{line}: not a batch result of OpenAI or Anthropic") from None
                earlier = results.get(id)
                # A retry may replace an error, but nobody gets to choose between two answers.
                if not isinstance(earlier, Completion):
                    results[id] = result
                elif isinstance(result, Completion) and result[:2] != earlier[:2]:
                    raise Failure(f"{path}:{line}: {clip(id, 64)!r} already has another answer")
        return cls(results)

    @property
    def model(self) -> str | None:
        """The name that the results give, if they agree."""
        names = {result.model for result in self._results.values() if isinstance(result, Completion)}
        return names.pop() if len(names) == 1 else None

    @property
    def unused(self) -> int:
        return len(self._results.keys() - self._used)

    def critic(self, trial: int) -> "_Asking":
        return _Asking(self, trial)

    def take(self, id: str, brief: Brief, review: Review) -> dict[str, Any]:
        self._used.add(id)
        result = self._results.get(id, "the batch has no answer to this prompt")
        if isinstance(result, str):
            return {"status": "error", "error": clip(result)}
        result = result.checked_against(build_prompt(brief, review.evidence))
        return {"status": "truncated" if result.cut else "answered", "answer": result.text, "error": result.cut}


@dataclass(frozen=True)
class _Asking:
    batch: Export | Answers
    trial: int

    async def review(self, brief: Brief, review: Review) -> Opinion:
        fields = self.batch.take(prompt_id(brief, review, self.trial), brief, review)
        return opinion_on(review, tier=review.tier, **fields)


def _result(record: Any) -> tuple[str, Completion | str]:
    """The id, and the answer or why there is none."""
    if not isinstance(id := record["custom_id"], str):
        raise TypeError
    try:
        if "result" in record:
            result = record["result"]
            if result["type"] != "succeeded":
                return id, f"{result['type']}: {read_error(wire.dumps(result))}"
            return id, read_response("anthropic", result["message"])
        if record.get("error"):
            return id, read_error(wire.dumps(record))
        if (status := record["response"]["status_code"]) != 200:
            return id, f"HTTP {status}: {read_error(wire.dumps(record['response'].get('body')))}"
        return id, read_response("openai", record["response"]["body"])
    except BadResponse as error:
        return id, str(error)
