"""The OpenAPI document, generated from the models that the handlers read and write."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from secondpass.ops.serve.messages import Answer, Pending, Polling, Problem, Report, Waiting, Withdrawing
from secondpass.schemas.proposal import Proposal

ONE = "/v1/proposals/{subject}/{id}"
_PROBLEMS = {
    400: "The body or the query is unsound. Nothing was sent.",
    401: "The token is missing or unknown.",
    403: "The body names another agent than the token does.",
    404: "No such proposal of this agent's is known here.",
    409: "The action is not one that was approved for its caller to run.",
    413: "The body is too large.",
    415: "The body is not application/json.",
    429: "Too many requests: see Retry-After.",
    503: "Kafka did not answer, so the outcome is unknown. Send the same request again.",
}


def document() -> dict[str, Any]:
    models: list[type[BaseModel]] = [Proposal, Answer, Pending, Report, Problem]
    _, schemas = models_json_schema([(m, "validation") for m in models], ref_template="#/components/schemas/{model}")
    answers = {200: _answer("What was waited for.", Answer), 202: _answer("Not yet.", Pending)}
    identity = [{"name": n, "in": "path", "required": True, "schema": {"type": "string"}} for n in ("subject", "id")]
    traceparent = {"name": "traceparent", "in": "header", "schema": {"type": "string"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "secondpass", "version": version("secondpass")},
        "security": [{"token": []}],
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "paths": {
            "/v1/proposals": {
                "parameters": [traceparent],
                "post": _operation("propose", "Propose, or ask again", answers, (403, 503), Waiting, Proposal),
            },
            ONE: {
                "parameters": identity,
                "get": _operation("poll", "The latest verdict; collects an approval", answers, (404, 503), Polling),
                "delete": _operation("withdraw", "Take it back", answers, (404, 503), Withdrawing),
            },
            f"{ONE}/result": {
                "parameters": identity,
                "post": _operation(
                    "report", "Say what came of it", {204: {"description": "Stored."}}, (404, 409, 503), body=Report
                ),
            },
        },
    }


def _content(model: type[BaseModel]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}}


def _answer(description: str, model: type[BaseModel]) -> dict[str, Any]:
    return {"description": description} | _content(model)


def _operation(
    name: str,
    summary: str,
    answers: dict[int, dict[str, Any]],
    problems: tuple[int, ...],
    query: type[BaseModel] | None = None,
    body: type[BaseModel] | None = None,
) -> dict[str, Any]:
    codes = {400, 401, 429, *problems, *((413, 415) if body else ())}
    responses = answers | {code: _answer(_PROBLEMS[code], Problem) for code in sorted(codes)}
    fields = query.model_json_schema()["properties"] if query else {}
    return {
        "operationId": name,
        "summary": summary,
        "parameters": [{"name": field, "in": "query", "schema": schema} for field, schema in fields.items()],
        "responses": {str(code): response for code, response in responses.items()},
    } | ({"requestBody": {"required": True} | _content(body)} if body else {})
