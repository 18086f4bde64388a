"""JSON Schemas and an AsyncAPI document for the public topics, made from the models."""

from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from secondpass.schemas.audit import AuditRecord
from secondpass.schemas.evaluation import EvalRow
from secondpass.schemas.parked import Parking
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_change import PolicyChange
from secondpass.schemas.proposal import Collection, Proposal, Withdrawal
from secondpass.schemas.resolution import Alarm, Brake, Erasure, Receipt, Resolution
from secondpass.schemas.verdict import Result, Verdict


class _Channel(NamedTuple):
    gate: str | None
    """What the gate does with it: `receive`, `send` or nothing."""
    description: str
    messages: tuple[type[BaseModel], ...]


_CHANNELS = {
    "proposed": _Channel("receive", "Agents' proposals. Any key will do.", (Proposal, Withdrawal, Collection)),
    "results": _Channel("receive", "What became of executed actions.", (Result,)),
    "resolutions": _Channel("receive", "People's decisions. Never writable by agents.", (Resolution, Brake, Erasure)),
    "policies": _Channel("receive", "Pushed policies. Writable by the role policy-admin alone.", (PolicyChange,)),
    "execute": _Channel("send", "Approved actions, each with its proposal.", (Verdict,)),
    "escalate": _Channel("send", "One queue's escalations, each with its proposal.", (Verdict,)),
    "feedback": _Channel("send", "Every verdict and final outcome, without the evidence.", (Verdict,)),
    "events": _Channel("send", "Answers to resolutions, and alarms.", (Receipt, Alarm)),
    "audit": _Channel("send", "Every input and every decision.", (AuditRecord,)),
    "parked": _Channel(None, "Approved actions that executors have set aside.", (Parking,)),
}
_MESSAGES = list(dict.fromkeys(model for channel in _CHANNELS.values() for model in channel.messages))


class _ForAsyncApi(GenerateJsonSchema):
    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        # pydantic writes OpenAPI's `discriminator`, which AsyncAPI spells otherwise. `oneOf` says enough.
        return {"oneOf": super().tagged_union_schema(schema)["oneOf"]}


def documents() -> dict[str, dict[str, Any]]:
    """By file name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    models: list[type[BaseModel]] = [*_MESSAGES, Policy, EvalRow]
    schemas: dict[str, Any] = {model.__name__: dialect | model.model_json_schema() for model in models}
    # A file may name its guidance. Loading replaces the name by the text, so the model never sees this key.
    schemas["Policy"]["$defs"]["Context"]["properties"]["guidance_file"] = {"type": "string"}
    return {f"{name}.schema.json": schema for name, schema in schemas.items()} | {"asyncapi.json": _asyncapi()}


def _asyncapi() -> dict[str, Any]:
    _, schemas = models_json_schema(
        [(model, "validation") for model in _MESSAGES],
        ref_template="#/components/schemas/{model}",
        schema_generator=_ForAsyncApi,
    )
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "secondpass",
            "version": "1",
            "description": "The gate's public topics. Read them with isolation.level=read_committed.",
        },
        "defaultContentType": "application/json",
        "channels": {name: _channel(name, channel) for name, channel in _CHANNELS.items()},
        "operations": {
            name: {"action": channel.gate, "channel": {"$ref": f"#/channels/{name}"}}
            for name, channel in _CHANNELS.items()
            if channel.gate
        },
        "components": {"schemas": schemas["$defs"]},
    }


def _channel(name: str, channel: _Channel) -> dict[str, Any]:
    queue = {"queue": {"description": "A queue of the policy."}} if name == "escalate" else {}
    key = {"kafka": {"key": {"type": "string", "description": "The subject."}}}
    return {
        "address": f"{{prefix}}.{name}" + (".{queue}" if queue else ""),
        "description": channel.description,
        "parameters": {"prefix": {"default": "secondpass"}, **queue},
        "messages": {
            model.__name__: {"payload": {"$ref": f"#/components/schemas/{model.__name__}"}, "bindings": key}
            for model in channel.messages
        },
    }
