"""For agents: propose an action, wait for the verdict, and act only on an approval for this very call."""

from secondpass.streams.client.approval import approved_arguments
from secondpass.streams.client.asynchronous import AsyncClient
from secondpass.streams.client.attempt import current_verdict
from secondpass.streams.client.blocking import Client
from secondpass.streams.client.embedded import Embedded
from secondpass.streams.client.errors import Delegated, NothingHappened, NotRun, Repeated, Stopped, Unknown
from secondpass.streams.client.guard import Call, Guard

__all__ = [
    "AsyncClient",
    "Call",
    "Client",
    "Delegated",
    "Embedded",
    "Guard",
    "NotRun",
    "NothingHappened",
    "Repeated",
    "Stopped",
    "Unknown",
    "approved_arguments",
    "current_verdict",
]
