"""For agents: propose an action, wait for the verdict, and act only with leave."""

from secondpass.streams.client.approval import approved_arguments
from secondpass.streams.client.asynchronous import AsyncClient
from secondpass.streams.client.blocking import Client
from secondpass.streams.client.embedded import Embedded
from secondpass.streams.client.errors import Delegated, NothingHappened, NotRun, Repeated, Stopped, Unknown
from secondpass.streams.client.guard import Call, Guard, current_verdict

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
