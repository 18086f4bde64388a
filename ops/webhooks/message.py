"""What a webhook says, for a chat to show and for a program to read, and its signature."""

import hashlib
import html
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from urllib.parse import quote, urlencode

import standardwebhooks

from secondpass.ops.terminal.output import printable
from secondpass.ops.webhooks.settings import Webhook
from secondpass.schemas import wire
from secondpass.schemas.base import clip
from secondpass.schemas.verdict import Verdict

_FIELDS = {"id", "subject", "action", "reason", "digest", "expires_at"}
"""Enough to find the case. Arguments and findings may hold a customer's data, which does not belong in a chat."""
SHOWN = 10
LISTED = 50


@dataclass(frozen=True)
class Notification:
    event: Literal["escalated", "sla_breach", "input_lost", "outcome"]
    queue: str | None
    at: datetime
    verdict: Verdict
    moved_to: str | None = None

    @property
    def id(self) -> str:
        """The same at every try, so that a receiver can drop repeats."""
        named = f"{self.event} {self.queue} {self.at.isoformat()} {self.verdict.idempotency_key}"
        return _message_id(f"{named} {self.verdict.revision}" if self.event == "escalated" else named)

    def sentence(self) -> str:
        verdict = self.verdict
        case = f"{_inert(verdict.action or 'record')} {_inert(verdict.id)} for {_inert(verdict.subject)}"
        match self.event:
            case "escalated":
                return f"A case is waiting in {self.queue}: {case}. {verdict.reason.meaning}"
            case "sla_breach":
                moved = f" It has moved to {self.moved_to}." if self.moved_to else ""
                return f"A case in {self.queue} has breached its SLA: {case}. {verdict.reason.meaning}{moved}"
            case "input_lost":
                lost = "Kafka deleted records before the gate read them."
                return f"{lost} See the case {_inert(verdict.id)} in {self.queue}."
            case "outcome":
                return f"A case has ended as {verdict.outcome}: {case}. {verdict.reason.meaning}"

    def link(self, console_url: str | None) -> str | None:
        return _link(console_url, subject=self.verdict.subject, id=self.verdict.id)

    def data(self, console_url: str | None) -> dict[str, Any]:
        fields = _FIELDS | {"outcome", "agent", "executed_by"} if self.event == "outcome" else _FIELDS
        own = {"event": self.event, "queue": self.queue, "moved_to": self.moved_to, "url": self.link(console_url)}
        at = self.at.isoformat().replace("+00:00", "Z")
        return {"schema_version": 1, **own, "at": at} | self.verdict.model_dump(mode="json", include=fields)


@dataclass
class Message:
    """One notification, or a digest of many. However many are added, it keeps only the first few."""

    first: list[Notification] = field(default_factory=list)
    count: int = 0
    id: str = ""
    newest: float = 0

    def add(self, notification: Notification) -> None:
        self.id = _message_id(self.id + notification.id) if self.count else notification.id
        self.count += 1
        self.newest = max(self.newest, notification.at.timestamp())
        if len(self.first) < LISTED:
            self.first.append(notification)

    def body(self, hook: Webhook) -> bytes:
        lines = [(each.sentence(), each.link(hook.console_url), "Open the case") for each in self.first[:SHOWN]]
        data: dict[str, Any] = {"alarm": self.first[0].data(hook.console_url)}
        if self.count > 1:
            what = "have arrived in" if self.first[0].event == "escalated" else "need attention in"
            rest = f" Here are the first {SHOWN}." if self.count > SHOWN else ""
            heading = f"{self.count:,} cases {what} {hook.queue}.{rest}"
            lines.insert(0, (heading, _link(hook.console_url, queue=hook.name), "Open the queue"))
            data |= {"count": self.count, "alarms": [each.data(hook.console_url) for each in self.first]}
        return wire.dumps(_for_teams(lines) if hook.format == "teams" else _for_slack(lines) | data)

    def headers(self, body: bytes, key: bytes | None, now: int) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "webhook-id": self.id, "webhook-timestamp": str(now)}
        if key:
            signer = standardwebhooks.Webhook(key)
            headers["webhook-signature"] = signer.sign(self.id, datetime.fromtimestamp(now, UTC), body.decode())
        return headers


_Lines = list[tuple[str, str | None, str]]
"""Each with a sentence, a link and the link's label."""


def _for_slack(lines: _Lines) -> dict[str, Any]:
    """Slack shows `blocks`. Its notifications, and the chats that imitate it, show `text`."""
    blocks: list[dict[str, Any]] = []
    for sentence, link, label in lines:
        plain = {"type": "plain_text", "text": html.escape(sentence, quote=False), "emoji": False}
        blocks.append({"type": "section", "text": plain})
        if link:
            anchor = f"<{html.escape(link, quote=False)}|{label}>"
            blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": anchor}]})
    text = "\n".join(f"{html.escape(sentence, quote=False)} {link or ''}".rstrip() for sentence, link, _ in lines)
    return {"text": text, "blocks": blocks, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _for_teams(lines: _Lines) -> dict[str, Any]:
    """An Adaptive Card. A TextRun, unlike a TextBlock, is never read as Markdown."""
    body: list[dict[str, Any]] = []
    for sentence, link, label in lines:
        runs: list[dict[str, Any]] = [{"type": "TextRun", "text": f"{sentence} "}]
        if link:
            runs.append({"type": "TextRun", "text": label, "selectAction": {"type": "Action.OpenUrl", "url": link}})
        body.append({"type": "RichTextBlock", "inlines": runs})
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _link(console_url: str | None, **place: str) -> str | None:
    if not console_url:
        return None
    fragment = urlencode(place, quote_via=quote)
    # Slack refuses a block of over 3,000 characters, and Teams a message of over 28 KB.
    return f"{console_url.rstrip('/')}/#{fragment if len(fragment) <= 1000 else ''}"


def _message_id(text: str) -> str:
    return f"msg_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _inert(text: str) -> str:
    # Chats that imitate Slack read a bare @channel as a mention, and Markdown's links.
    return clip(printable(text), 100).translate(str.maketrans("@[]", "\N{FULLWIDTH COMMERCIAL AT}()"))
