"""Asks each of the critic's models one small question."""

from collections.abc import AsyncIterator
from dataclasses import replace

from secondpass.agents.critic import CriticSettings, ModelCritic
from secondpass.agents.review.answers import Unparseable, read_answer
from secondpass.ops.doctor.note import Note
from secondpass.schemas.base import wall_clock
from secondpass.schemas.policy import Policy
from secondpass.schemas.review import Brief, Check, Review

_BRIEF = Brief(action="refund", checklist=(Check(id="wrong-amount", check="The amount is not the item's price."),))
_EVIDENCE = '{"action":"refund","arguments":{"amount":20},"facts":{"item":{"name":"mug","price":20}}}'


async def check_models(settings: CriticSettings, policy: Policy | None) -> AsyncIterator[Note]:
    if settings.standard is None:
        yield Note("model", "warning", "none is set, so whatever needs the critic escalates", "Add --critic-url.")
    for flag, endpoint in {
        "critic": settings.standard,
        "premium": settings.premium,
        "fallback": settings.fallback,
    }.items():
        if endpoint is None:
            continue
        name, timeout = (
            f"{flag} at {endpoint.origin}",
            settings.timeout_for("premium" if flag == "premium" else "standard"),
        )
        if policy and policy.budget and endpoint.prices is None:
            yield Note("model", "failed", f"{name} has no price, but the policy has a budget", f"Add --{flag}-price.")
        review = Review(
            token="", seen="", subject="doctor", id="1", deadline=wall_clock() + timeout, evidence=_EVIDENCE
        )
        # Each alone, or a fallback would hide the failure of the model before it.
        async with ModelCritic(
            replace(settings, standard=endpoint, premium=None, fallback=None, concurrency=1)
        ) as model:
            opinion = await model.review(_BRIEF, review)
        if opinion.status != "answered":
            fix = f"Check --{flag}-url, --{flag}-model, SECONDPASS_{flag.upper()}_KEY and the timeout."
            yield Note("model", "failed", f"{name}: {opinion.error or opinion.status}", fix)
            continue
        try:
            read_answer(opinion.answer or "")
            yield Note("model", "ok", f"{name} answered in {opinion.latency_ms} ms, of {timeout} allowed")
        except Unparseable as error:
            yield Note("model", "failed", f"{name} gave an answer that cannot be read: {error}", "Use an abler model.")
