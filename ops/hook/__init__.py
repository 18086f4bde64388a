"""`secondpass hook`: judges one tool call of a coding agent.

It starts before every call, so the modules on the way to `--gate` import only the lightest of the standard library:
`json` and not orjson, `socket` and not an HTTP client, and neither `typing` nor `dataclasses`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    Json = dict[str, Any]
    Decision = tuple[Literal["allow", "ask", "deny"], str]
    """What to tell the host, and why."""


class HookError(Exception):
    """The call cannot be judged, so it is blocked. The message names the cause."""
