"""What a provider's error means: whether to try again, when, and whose fault it was."""

import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Literal

_BAD_REQUEST = (400, 413, 422)
_BUSY = (429, 503, 529)
_ABOUT_THE_SCHEMA = re.compile(
    rb"response.?format|json.?(?:schema|validate)|output.?(?:config|format)|structured.output|grammar"
    rb"|extra (?:inputs|fields)",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(rb"support|unknown|unrecogni[sz]ed|unavailable|not permitted|must be one of", re.IGNORECASE)
# By code and not by wording: Gemini words a minute's limit just as OpenAI words an empty account.
_NO_QUOTA = re.compile(
    rb"insufficient_quota|billing_(?:error|hard_limit|not_active)|spend_limit_exceeded|credit.balance"
    rb'|"quota(?:Id|_limit)":\s*"\w*PerDay'
)
_RETRY_DELAY = re.compile(rb'"retryDelay":\s*"([0-9.]{1,20})s"')


class CallFailed(Exception):
    """Its text is bounded and holds no key."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        outage: bool = True,
        retry_after: float = 0,
        schema: Literal["unsupported", "failed"] | None = None,
        busy: bool = False,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.outage = outage
        """False if the fault lay with this one request."""
        self.retry_after = retry_after
        self.schema = schema
        """Where structured output was the cause: whether the server lacks it, or it failed for this request."""
        self.busy = busy


def out_of_quota(status: int, body: bytes) -> bool:
    return status == 402 or _NO_QUOTA.search(body) is not None


def call_failed(message: str, status: int, headers: Mapping[str, str], body: bytes) -> CallFailed:
    """`headers` must ignore letter case."""
    if out_of_quota(status, body):
        return CallFailed(message)
    about_the_schema = status in (400, 422, 500, 501) and _ABOUT_THE_SCHEMA.search(body)
    may_retry = headers.get("x-should-retry") != "false"
    return CallFailed(
        message,
        transient=may_retry and (status in (408, 409, 429) or (status >= 500 and status != 501)),
        outage=status not in _BAD_REQUEST,
        retry_after=_wait(headers, body),
        schema=("unsupported" if _UNSUPPORTED.search(body) else "failed") if about_the_schema else None,
        busy=may_retry and status in _BUSY,
    )


def _wait(headers: Mapping[str, str], body: bytes) -> float:
    delay = _RETRY_DELAY.search(body)  # Gemini sends no header.
    return (
        _number(headers.get("retry-after-ms", "")) / 1000
        or retry_after(headers.get("Retry-After", ""), time.time())
        or _number(delay[1].decode() if delay else "")
    )


def retry_after(header: str, now: float) -> float:
    """Seconds to wait, from a number or a date. Zero if it is neither."""
    try:
        date = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return _number(header)
    return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now, 0)


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return 0
    return 0 if math.isnan(number) else max(number, 0)
