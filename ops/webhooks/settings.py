"""Which webhooks a policy asks for, with their URLs and key from the environment."""

import base64
import os
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.policy import Policy
from secondpass.schemas.secrets import secret

Format = Literal["slack", "teams"]
_TEAMS_HOSTS = (".logic.azure.com", ".logic.azure.us", ".powerplatform.com", ".webhook.office.com")


@dataclass(frozen=True)
class Webhook:
    queue: str | None
    """None for the one that hears of outcomes."""
    url: str = field(repr=False)
    key: bytes | None = field(repr=False)
    events: tuple[str, ...] = ("escalated", "sla_breach")
    format: Format = "slack"
    console_url: str | None = None

    @property
    def name(self) -> str:
        return self.queue or "_outcomes"  # No queue's name starts with an underscore.


def webhooks_of(policy: Policy, console_url: str | None = None) -> list[Webhook]:
    """Raises Failure for one that could never be called: better at start-up than at the first case."""
    wanted: list[tuple[str | None, str, tuple[str, ...]]] = [
        (name, queue.webhook_env, tuple(queue.webhook_events))
        for name, queue in policy.queues.items()
        if queue.webhook_env
    ]
    if policy.outcome_webhook_env:
        wanted.append((None, policy.outcome_webhook_env, ()))
    try:
        text = secret("SECONDPASS_WEBHOOK_KEY") if wanted else None
        key, hooks = _signing_key(text) if text else None, []
        for queue, variable, events in wanted:
            url = _url(f"the queue {queue}" if queue else "outcome_webhook_env", variable)
            hooks.append(Webhook(queue, url, key, events, _format(url, variable), console_url))
    except ValueError as error:
        raise Failure(str(error)) from None
    return hooks


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # Its message would quote the URL.
        return False


def _url(user: str, variable: str) -> str:
    if not (url := (secret(variable) or "").strip()):
        raise ValueError(f"{user} takes its webhook's URL from {variable}, which is not set")
    if not is_http_url(url):
        raise ValueError(f"{variable}, the webhook of {user}, is not an http:// or https:// URL")
    return url


def _format(url: str, variable: str) -> Format:
    usual = "teams" if (urlsplit(url).hostname or "").endswith(_TEAMS_HOSTS) else "slack"
    match os.environ.get(f"{variable}_FORMAT") or usual:
        case "teams":
            return "teams"
        case "slack":
            return "slack"
    raise ValueError(f"{variable}_FORMAT must be slack or teams")


def _signing_key(text: str) -> bytes:
    """`whsec_` and base64, as receivers' libraries expect it. Any other text is used as it stands."""
    if not text.startswith("whsec_"):
        return text.encode()
    try:
        if key := base64.b64decode(text.removeprefix("whsec_"), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("SECONDPASS_WEBHOOK_KEY starts with whsec_, but what follows is not base64")
