"""What a calibration was made with, and whether that still holds."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from secondpass.agents.critic import CriticSettings
from secondpass.agents.critic.prompt import build_prompt
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire

UNNAMED = "unnamed"
_EVERY_PART = '{"history":[],"values":{}}'
_NOT_DECIDING = ("name", "queues", "default_queue", "sample", "remember", "budget", "outcome_webhook_env")


class Models(NamedTuple):
    model: str
    premium_model: str | None = None
    parameters: str | None = None
    """A digest of the request parameters, where there are any."""

    @classmethod
    def of(cls, critic: CriticSettings) -> Self:
        standard, premium = critic.standard, critic.premium
        parameters = [dict(endpoint.params) if endpoint else {} for endpoint in (standard, premium)]
        return cls(
            (standard and standard.model) or UNNAMED,
            (premium.model or UNNAMED) if premium else None,
            _short(parameters) if any(parameters) else None,
        )


def fingerprints(rulebook: Rulebook) -> dict[str, str]:
    """`prompt` covers this release's own wording too. `checks` is the rest of what decides whether a row executes."""
    reviewed = {name: action for name, action in rulebook.actions.items() if action.spec.critic != "none"}
    prompts = {name: [*build_prompt(a.brief, _EVERY_PART), a.hidden, a.show] for name, a in reviewed.items()}
    aside: Any = {"thresholds": {"calibration"}, "actions": {"__all__": {"sample", "queue"}}}
    checks = rulebook.policy.model_dump(
        mode="json", exclude_unset=True, exclude=aside | dict.fromkeys(_NOT_DECIDING, True)
    )
    return {"prompt": _short(prompts), "checks": _short(wire.whole_numbers(checks))}


def why_void(rulebook: Rulebook, **models: str | None) -> Iterator[str]:
    """`models` holds those fields of `Models` that are known."""
    if (made := rulebook.policy.thresholds.calibration) is None:
        return
    found = fingerprints(rulebook)
    causes = [
        "the model's parameters have changed"
        if key == "parameters"
        else f"the {key.replace('_', ' ')} is {value or 'none'}, and it was made with {getattr(made, key) or 'none'}"
        for key, value in models.items()
        if value != getattr(made, key)
    ]
    if found["prompt"] != made.prompt:
        causes.append("the critic's prompt has changed")
    elif found["checks"] != made.checks:
        causes.append("the rules or thresholds have changed")
    yield from (f"The calibration of {made.at} is void: {cause}." for cause in causes)


def _short(value: object) -> str:
    return "sha-" + wire.digest(value)[:12]  # Bare hex may read as a number in YAML.
