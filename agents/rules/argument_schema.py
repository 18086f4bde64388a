"""An action's JSON Schema for its arguments."""

from collections.abc import Mapping
from typing import Any

import jsonschema_rs


def validator(schema: Mapping[str, Any]) -> Any:
    def refuse(uri: str) -> Any:
        raise ValueError("a policy cannot refer to a schema elsewhere")

    return jsonschema_rs.validator_for(dict(schema), validate_formats=True, retriever=refuse)
