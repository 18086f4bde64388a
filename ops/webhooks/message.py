"""What a webhook says, and its signature: JSON that Slack accepts, signed as Standard Webhooks specifies."""

import base64
import hashlib
import hmac
import html

import orjson

from secondpass.ops.terminal.output import printable
from secondpass.schemas.base import clip
from secondpass.schemas.resolution import Alarm

_FIELDS = {"id", "subject", "action", "reason", "digest", "expires_at"}
"""Enough to find the case. Arguments and findings may hold a customer's data, which does not belong in a chat."""


def body_of(alarm: Alarm) -> bytes:
    verdict = alarm.verdict
    if alarm.event == "input_lost":
        text = f"Kafka deleted records before the gate read them. See the case {_inert(verdict.id)} in {alarm.queue}."
    else:
        text = (
            f"A case in {alarm.queue} has breached its SLA: {_inert(verdict.action or 'record')} {_inert(verdict.id)} "
            f"for {_inert(verdict.subject)}. {verdict.reason.meaning}"
        ) + (f" It has moved to {alarm.moved_to}." if alarm.moved_to else "")
    data = alarm.model_dump(mode="json", exclude={"verdict"}) | verdict.model_dump(mode="json", include=_FIELDS)
    return orjson.dumps({"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False, "alarm": data})


def id_of(alarm: Alarm) -> str:
    """The same at every try, so that a receiver can drop repeats."""
    named = f"{alarm.event} {alarm.queue} {alarm.at.isoformat()} {alarm.verdict.idempotency_key}"
    return f"msg_{hashlib.sha256(named.encode()).hexdigest()[:32]}"


def headers_for(id: str, body: bytes, key: bytes | None, now: int) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "webhook-id": id, "webhook-timestamp": str(now)}
    if key:
        signature = hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    return headers


def signing_key(text: str) -> bytes:
    """`whsec_` and base64, as receivers' libraries expect it. Any other text is used as it stands."""
    if not text.startswith("whsec_"):
        return text.encode()
    try:
        if key := base64.b64decode(text.removeprefix("whsec_"), validate=True):
            return key
    except ValueError:
        pass
    raise ValueError("SECONDPASS_WEBHOOK_KEY starts with whsec_, but what follows is not base64")


def _inert(text: str) -> str:
    # Slack reads <...> as a mention or a link. Its imitators read a bare @channel too, and Markdown's links.
    lookalikes = str.maketrans("@[]", "\N{FULLWIDTH COMMERCIAL AT}()")
    return html.escape(clip(printable(text), 200).translate(lookalikes), quote=False)
